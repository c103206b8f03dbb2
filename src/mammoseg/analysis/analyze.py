"""Analysis of many images: run the missing jobs, and then derive the tables and the report from the records."""

import os
import threading
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from itertools import chain, islice
from pathlib import Path

from mammoseg.analysis.executors.launcher import WorkerLauncher
from mammoseg.analysis.executors.process_pool import WorkerPool, get_default_worker_count
from mammoseg.analysis.incremental import IncrementalAnalysis, RunCounts
from mammoseg.analysis.inputs import Inputs, collect_inputs
from mammoseg.analysis.job import Job
from mammoseg.analysis.publish import open_results_directory, publish_outputs, write_dicom_reports
from mammoseg.analysis.settings import AnalysisSettings, make_settings
from mammoseg.core.disk_sequence import spill_to_disk
from mammoseg.core.errors import MammosegError
from mammoseg.core.progress import track_progress
from mammoseg.core.types import PathLike
from mammoseg.results.record import Record
from mammoseg.results.store import RECORDS_DIRECTORY
from mammoseg.studies.repository import StudyRepository
from mammoseg.studies.study import Study
from mammoseg.tasks.options import AnalysisOptions


@dataclass(frozen=True)
class Results:
    """What `analyze` returns. Iterating over it yields `images`.

    `images` and `studies` are tuples or, past 2,000 items, sequences that are read from a temporary file.

    Attributes:
        out: The results directory, whose tables also cover earlier runs. Paths in a record are relative to it.
        images: One record for each input of this run, in order.
        studies: All the studies of those inputs' patients.
        notes: Sentences about the run, such as how many inputs were unavailable, unattributed or pruned.
    """

    out: Path
    images: Sequence[Record]
    studies: Sequence[Study]
    notes: tuple[str, ...] = ()

    @property
    def errors(self) -> tuple[Record, ...]:
        """The records of the inputs that failed."""
        return tuple(record for record in self.images if record.failure)

    def __iter__(self) -> Iterator[Record]:
        return iter(self.images)

    def __len__(self) -> int:
        return len(self.images)


@dataclass(frozen=True)
class AnalysisRun:
    """A finished run whose store is still open, so that its records can be streamed.

    Attributes:
        repository: The resolved records and the studies of the whole results directory.
        start_position: The position of this run's first record.
        notes: As in `Results`.
        locked_files: Outputs that are outdated, because another program has them open.
    """

    repository: StudyRepository
    start_position: int
    notes: tuple[str, ...]
    locked_files: tuple[Path, ...]

    def iter_records(self) -> Iterator[Record]:
        """Yield the resolved record of each of this run's inputs."""
        return self.repository.iter_records(start=self.start_position)

    def collect_results(self) -> Results:
        """Return the records and the studies in a form that outlives the store."""
        store = self.repository.store
        records = spill_to_disk(self.iter_records())
        group_keys = dict.fromkeys(record.group_key for record in records if record.group_key)
        studies = chain.from_iterable(map(self.repository.get_group_studies, group_keys))
        return Results(store.results_directory, records, spill_to_disk(studies), self.notes)


def analyze(
    inputs: PathLike | Iterable[PathLike],
    out: PathLike,
    *,
    task: str | None = None,
    mass_model: PathLike | None = None,
    bac_model: PathLike | None = None,
    density_model: PathLike | None = None,
    models: Mapping[str, PathLike] | None = None,
    pixel_spacing: float | None = None,
    bac_bands: tuple[float, float] | None = None,
    mass_confidence: float | None = None,
    trust_images: bool = False,
    dicom: bool = False,
    series_per_image: bool = False,
    probabilities: bool = False,
    report: bool = True,
    prune: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: bool = False,
) -> Results:
    """Analyse mammograms, as `mammoseg analyze` does. An image that fails gives an `error` record, not an exception.

    Args:
        inputs: Files, directories, zip archives or manifests.
        out: The results directory. Work that it already holds is neither repeated nor lost.
        task: The name of the only task to run. By default, all run.
        mass_model: A model directory to use instead of the bundled mass model.
        bac_model: The same, for BAC.
        density_model: The same, for density.
        models: The same for any task, by task name.
        pixel_spacing: In millimetres, for images whose header and manifest specify none.
        bac_bands: The BAC grade thresholds: the largest mild and moderate areas, in mm².
        mass_confidence: The minimum confidence of a mass detection, in [0, 1]. Changing it runs no network again.
        trust_images: Analyse images that quality control would refuse.
        dicom: Also write DICOM objects for DICOM inputs.
        series_per_image: Put each DICOM Segmentation in its own series.
        probabilities: Also write each probability map as a 16-bit PNG.
        report: Write `report.html` and its preview images.
        prune: Delete the results of everything that is not among `inputs`.
        workers: The number of worker processes; by default, one per CPU. 0 runs in this process, which keeps the
            models loaded between calls, but does not survive a crash in a decoder.
        scheduler: The address of a Dask scheduler, to run on a cluster.
        progress: Show a progress bar.
    """
    settings = make_settings(
        out,
        task=task,
        models={"mass": mass_model, "bac": bac_model, "density": density_model, **(models or {})},
        pixel_spacing=pixel_spacing,
        options=AnalysisOptions.from_arguments(bac_bands, mass_confidence),
        trust_images=trust_images,
        dicom=dicom,
        series_per_image=series_per_image,
        probabilities=probabilities,
        report=report,
    )
    paths = [inputs] if isinstance(inputs, str | os.PathLike) else inputs
    with run_analysis(paths, settings, prune=prune, workers=workers, scheduler=scheduler, progress=progress) as run:
        return run.collect_results()


@contextmanager
def run_analysis(
    paths: Iterable[PathLike],
    settings: AnalysisSettings,
    *,
    prune: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: bool = False,
    launcher: WorkerLauncher | None = None,
) -> Iterator[AnalysisRun]:
    """Analyse the inputs into the results directory, and keep it open for the block.

    Args:
        paths: Files, directories, zip archives or manifests.
        settings: The result of `make_settings`.
        prune: Delete the results of everything that is not among the inputs.
        workers: The number of worker processes. 0 runs in this process.
        scheduler: The address of a Dask scheduler.
        progress: Show a progress bar.
        launcher: Starts the workers. Pass one that was preloaded, to save time.
    """
    if workers is not None and workers < 0:
        raise MammosegError(f"workers must be at least 0, got {workers}")
    inputs = collect_inputs(paths)
    if not inputs and not (settings.output_directory / RECORDS_DIRECTORY).is_dir():
        raise _make_no_inputs_error(inputs)
    if prune:
        _check_safe_to_prune(inputs)
    optional_directories = {"dicom": settings.dicom, "probabilities": settings.probabilities}
    extra_names = [name for name, is_requested in optional_directories.items() if is_requested]
    with open_results_directory(settings.output_directory, "analyze", extra_names) as (output_directory, store):
        analysis = IncrementalAnalysis(store, settings)
        analysis.process_inputs(inputs, partial(_execute_jobs, workers, scheduler, launcher), progress=progress)
        if not inputs and not analysis.counts.unavailable_inputs:
            raise _make_no_inputs_error(inputs)
        del inputs  # free its memory before the tables are written
        if prune:
            analysis.prune_records()
        if (settings.output_directory / "dicom").is_dir():
            groups = analysis.get_changed_groups()
            write_dicom_reports(store, track_progress(groups, "Writing DICOM reports", len(groups), show=progress))
        publish_outputs(output_directory, store, report=settings.write_previews)

        repository = StudyRepository(store)
        notes = list(_iter_notes(analysis.counts, repository, prune=prune))
        locked_files = tuple(output_directory.locked_files)
        for path in locked_files:
            notes.append(f"{path} is outdated, since another program has it open. Close it and run the command again.")
        yield AnalysisRun(repository, analysis.start_position, tuple(notes), locked_files)


def _check_safe_to_prune(inputs: Inputs) -> None:
    """Refuse to prune if an input may be on an unmounted drive, since its results would be deleted."""
    missing_paths = [path for path in inputs.requested_paths if not path.exists()]
    unusable_paths = [*inputs.empty_directories, *inputs.archive_errors, *missing_paths]
    if unusable_paths or not inputs:
        subject = unusable_paths[0] if unusable_paths else "the list of inputs"
        raise MammosegError(f"{subject} is missing, empty or unreadable, so --prune is refused; is it mounted?")


def _make_no_inputs_error(inputs: Inputs) -> MammosegError:
    return MammosegError(f"no files to analyse in {', '.join(map(str, inputs.requested_paths)) or 'an empty list'}")


def _iter_notes(counts: RunCounts, repository: StudyRepository, *, prune: bool) -> Iterator[str]:
    store = repository.store
    if counts.unavailable_inputs:
        yield f"Inputs that are unavailable: {counts.unavailable_inputs}. Their earlier results are kept."
    if unattributed_count := repository.count_unattributed():
        yield (
            f"Unattributed files: {unattributed_count}. They could not be read or assigned to a study, "
            "so any study may lack a view."
        )
    if counts.non_dicom_images:
        yield f"Images that get no DICOM results, since they are not DICOM: {counts.non_dicom_images}."
    if counts.edited_masks:
        yield f"Masks that were edited: {counts.edited_masks}. They are kept; the measurements are still the models'."
        yield f"To measure them as a reader's, run: mammoseg import masks {store.results_directory} --reader NAME"
    for task_name, model_count in Counter(task_name for task_name, _ in store.get_model_ids()).items():
        if model_count > 1:
            yield f"The tables hold results of {model_count} {task_name} models. Run on all the inputs to use one."
    yield from repository.get_mixed_settings()
    if prune:
        yield f"Rows pruned: {counts.pruned_records}, of which {counts.pruned_results} had results."


def _import_output_writers(settings: AnalysisSettings) -> None:
    """Import what the last step of a run needs. This runs while the workers are busy, instead of after them."""
    if settings.dicom:
        import_module("mammoseg.outputs.dicom.structured_report")
    if settings.write_previews:
        import_module("jinja2")


def _execute_jobs(
    workers: int | None, scheduler: str | None, launcher: WorkerLauncher | None, jobs: Iterable[Job]
) -> Iterator[tuple[Job, Record]]:
    """Yield each job with its record. No more workers start than there are jobs."""
    remaining_jobs = iter(jobs)
    first_jobs = list(islice(remaining_jobs, workers or get_default_worker_count()))
    if not first_jobs:
        return
    all_jobs = chain(first_jobs, remaining_jobs)
    if scheduler:
        from mammoseg.analysis.executors.dask import run_on_cluster

        yield from run_on_cluster(scheduler, all_jobs)
    elif workers == 0:
        from mammoseg.analysis.pipeline import analyze_image

        for job in all_jobs:
            yield job, analyze_image(job, threads=0)
    else:
        threading.Thread(target=_import_output_writers, args=[first_jobs[0].settings]).start()
        with WorkerPool(len(first_jobs), launcher) as pool:
            yield from pool(all_jobs)
