"""Review session of one reader on one results directory. It applies blinding and saves actions, without HTTP."""

import threading
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Self

from mammoseg.core.errors import MammosegError
from mammoseg.outputs.overlays import get_preview_geometry
from mammoseg.outputs.report.page import PageScripts, render_page
from mammoseg.outputs.report.payload import Json, serialize_preview_geometry, serialize_reviewed_study, serialize_study
from mammoseg.outputs.report.study_index import dump_inline_json
from mammoseg.results.annotations import compute_image_hashes, normalize_reader_name
from mammoseg.results.read_schema import ReaderScale, get_grade_scale
from mammoseg.results.record import Record, Status
from mammoseg.results.review_sample import ReviewSample
from mammoseg.review.action_log import ActionLog
from mammoseg.review.actions import ActionRequest, describe_undo, save_action
from mammoseg.review.blinding import (
    BlindingState,
    compute_blinding_state,
    remove_findings,
    remove_reviewed_measurements,
)
from mammoseg.review.consensus import add_individual_reads, format_consensus_name, has_disagreement
from mammoseg.review.errors import NotFoundError, find_record
from mammoseg.review.image_cache import DecodedImage, ImageCache
from mammoseg.review.sampling import draw_sample
from mammoseg.review.scale_files import load_scale
from mammoseg.review.snapshot import ResultsSnapshot
from mammoseg.review.worklist import Worklist
from mammoseg.studies.reviewed import get_graded_tasks, load_reviewed_study
from mammoseg.studies.study import Study
from mammoseg.tasks.registry import AnyTask, get_task


@dataclass(frozen=True)
class ReviewOptions:
    """The options of `mammoseg review`."""

    task: str | None = (
        None  # the task to grade with the digit keys; by default, the only task that was run, or else the first
    )
    scale: str | None = None  # see `load_scale`; by default, the scale that was last chosen for this directory
    sample_size: int | None = None
    blind: bool = False
    consensus: bool = False


class ReviewSession:
    """A reader sees no other reader's work, except in a consensus round. Use it as a context manager.

    Args:
        results_directory: A directory that `analyze` or `serve` wrote.
        reader: The reader's name.
        options: What to read, and how.
    """

    def __init__(self, results_directory: Path, reader: str, options: ReviewOptions | None = None) -> None:
        self.options = options or ReviewOptions()
        self.reader = normalize_reader_name(reader)
        if self.options.consensus:
            self.reader = format_consensus_name(self.reader)
        self.snapshot = ResultsSnapshot(results_directory)
        self._image_cache = ImageCache()
        self._reload_lock = threading.Lock()
        try:
            self.task = self._choose_task()
            self.scales = self._load_scales()
            self.sample, self.worklist = self._build_worklist()
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._image_cache.close()
        self.snapshot.close()

    # The list of studies

    def render_page(self) -> str:
        """Return the page's HTML. If a run has changed the results, the session moves to the new ones."""
        package = files("mammoseg.review")
        scripts = PageScripts([package / "served.js", package / "tools.js"], {"#review": package / "modules"})
        settings = {
            "blind": self.options.blind,
            "sampled": self.sample is not None,
            "consensus": self.options.consensus,
            "task": self.task.name,
            "scales": {name: scale.model_dump() for name, scale in self.scales.items()},
        }
        with self._reload_lock:
            if self.snapshot.is_outdated():
                outdated, self.snapshot = self.snapshot, ResultsSnapshot(self.snapshot.results_directory)
                self.sample, self.worklist = self._build_worklist()
                outdated.close()
            index_json = self.worklist.to_json(self._collect_own_reviews(), blind=self.options.blind)
            with self.snapshot.store_lock:
                chunks = render_page(
                    self.snapshot.store, [index_json], [dump_inline_json(settings)], scripts, reader=self.reader
                )
            return "".join(chunks)

    def prefetch_first_study(self) -> None:
        """Start decoding the images of the first listed study that the reader has not graded."""
        gradings = self.snapshot.reads.iter_gradings(include_unassessable=True)
        graded_keys = {each.study for each in gradings if (each.reader, each.task) == (self.reader, self.task.name)}
        if row := next((row for row in self.worklist.listed_rows if row.key not in graded_keys), None):
            for record in self.snapshot.get_study(row.key).records:
                self._image_cache.prefetch(record)

    def _choose_task(self) -> AnyTask:
        if self.options.task:
            get_grade_scale(self.options.task)  # raises for a task without a grade
            return get_task(self.options.task)
        measured = {name for name, _ in self.snapshot.store.get_model_ids()}
        tasks = get_graded_tasks()
        return next((task for task in tasks if measured == {task.name}), tasks[0])

    def _load_scales(self) -> dict[str, ReaderScale]:
        reads = self.snapshot.reads
        if self.options.scale:
            reads.save_scale(load_scale(self.options.scale, self.task))
        return {task.name: reads.get_scale(task.name) or ReaderScale.from_task(task) for task in get_graded_tasks()}

    def _build_worklist(self) -> tuple[ReviewSample | None, Worklist]:
        snapshot = self.snapshot
        sample = self._load_sample(self.options.sample_size) if self.options.sample_size else None
        keys = sample.studies if sample else None
        if self.options.consensus:
            read_keys = snapshot.find_unpublished_keys() | snapshot.index.content["read"].keys()
            keys = [
                key
                for key in keys or snapshot.index.group_keys
                if key in read_keys and has_disagreement(snapshot.get_study(key), snapshot.reads, self.task)
            ]
        return sample, Worklist(snapshot.index, keys)

    def _load_sample(self, size: int) -> ReviewSample:
        snapshot = self.snapshot
        for sample in snapshot.reads.list_samples():
            if sample.size == size:
                return sample
        sample = draw_sample(snapshot.index, self.task, size)
        images = {key: compute_image_hashes(snapshot.get_study(key).records) for key in sample.studies}
        return snapshot.reads.save_sample(sample.model_copy(update={"images": images}))

    def _collect_own_reviews(self) -> Json:
        """Return this reader's reviewed values by study key. The index has all readers', as last published."""
        snapshot = self.snapshot
        reviews, keys_to_load = {}, snapshot.find_unpublished_keys()
        for key, review in snapshot.index.content["read"].items():
            mask_readers = review["cells"]["reviewed_by"]
            if mask_readers not in ("", self.reader):
                keys_to_load.add(key)  # this reader's mask may be hidden behind a newer one
            elif key not in keys_to_load:
                gradings = [grading for grading in review["gradings"] if grading["reader"] == self.reader]
                reviews[key] = review | {"gradings": gradings}
        for key in keys_to_load:
            if review := load_reviewed_study(snapshot.get_study(key), snapshot.reads, self.reader):
                reviews[key] = serialize_reviewed_study(review)
        if self.options.blind:
            return {key: remove_reviewed_measurements(review) for key, review in reviews.items()}
        return reviews

    # One study

    def get_study_payload(self, key: str) -> Json:
        """Return what the reader may see of the study with the key `key`."""
        reads = self.snapshot.reads
        # The log is read first: if another tab saves meanwhile, the page's revision is too old, and never too new.
        log, _, blinding = self._load_logs(key)
        study = log.study
        payload = serialize_study(study, load_reviewed_study(study, reads, self.reader), include_outlines=True)
        payload |= {"revision": log.compute_revision(), "undo": describe_undo(log, is_hidden=blinding.is_hidden)}
        for record in study.records:
            if not record.previews:
                self._image_cache.prefetch(record)
        for record, image in zip(study.all_records, payload["images"], strict=True):
            image |= {"name": record.name, "pictures": self._describe_pixels(study, record)}
        if self.options.consensus:
            add_individual_reads(payload, study, reads)
        return remove_findings(study, payload, blinding) if blinding.is_hidden else payload

    def submit_action(self, key: str, request: ActionRequest) -> Json:
        """Save an action durably, unless it is already saved.

        Args:
            key: The study's key.
            request: The action, its id, and the revision that was on screen.

        Returns:
            `study`, the study's current payload, and `applied_revision`, its revision right after this action.

        Raises:
            RevisionConflictError: The study has changed since `request.revision`.
        """
        reads = self.snapshot.reads
        with reads.lock():
            log, patient_logs, blinding = self._load_logs(key)
            applied_revision = save_action(
                request,
                log,
                patient_logs,
                blinding,
                reads=reads,
                scales=self.scales,
                load_image=lambda record: self._image_cache.load(record).source,
            )
        return {"study": self.get_study_payload(key), "applied_revision": applied_revision}

    def load_image(self, key: str, name: str) -> DecodedImage:
        """Return the decoded image with the record name `name` in the study with the key `key`."""
        return self._image_cache.load(find_record(self.snapshot.get_study(key), name))

    def get_preview_path(self, key: str, name: str) -> Path:
        """Return the report's preview, without outlines, of the image `name` in the study with the key `key`."""
        previews = find_record(self.snapshot.get_study(key), name).previews
        directory = self.snapshot.results_directory
        path = (directory / previews.without_overlay).resolve() if previews else None
        if not (path and path.is_relative_to((directory / "pictures").resolve()) and path.is_file()):
            raise NotFoundError(f"the image {name!r} has no preview")
        return path

    def _load_logs(self, key: str) -> tuple[ActionLog, list[ActionLog], BlindingState]:
        """Return the study's log and, in a blind session, the logs of all the patient's studies."""
        study, patient_studies = self.snapshot.get_patient_studies(key)
        log = ActionLog(study, self.snapshot.reads, self.reader)
        if not self.options.blind:
            return log, [], BlindingState(self.task.name)
        patient_logs = [
            log if other is study else ActionLog(other, self.snapshot.reads, self.reader) for other in patient_studies
        ]
        return log, patient_logs, compute_blinding_state(patient_logs, self.worklist.listed_keys, self.task.name)

    def _describe_pixels(self, study: Study, record: Record) -> Json | None:
        """Return an image's geometry and the URLs of its pixels, or None if there is nothing to show."""
        if record.status != Status.OK:
            return None
        url = f"studies/{study.key}/{record.name}"
        if record.previews:
            return serialize_preview_geometry(record.previews) | {"plain": f"{url}/picture", "pixels": f"{url}/pixels"}
        try:
            _, breast = self._image_cache.load(record).source
        except MammosegError:
            return None
        box = get_preview_geometry(breast)["box"]
        return {
            "box": box,
            "chest_on_right": breast.chest_on_right,
            "turns": breast.rot90_count,
            "pixels": f"{url}/pixels",
        }
