"""`adapt`: fit a model to a site's reads, and write it as a model directory."""

import tempfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from mammoseg.adaptation.model_directory import list_output_names, write_model_directory
from mammoseg.adaptation.pipeline import AdaptationPipeline
from mammoseg.adaptation.step_result import StepResult
from mammoseg.cohorts.sites import open_result_set
from mammoseg.core.errors import MammosegError
from mammoseg.core.output_directory import open_output_directory
from mammoseg.core.types import PathLike
from mammoseg.inference.model import Model, load_model
from mammoseg.inference.model_card import CARD_FILE, ModelCard, get_bundled_model_directory
from mammoseg.results.store import RecordStore
from mammoseg.validation.reads.collection import ReadCollection, collect_reads


@dataclass(frozen=True)
class Adaptation:
    """What `adapt` returns.

    Attributes:
        directory: The model directory that was written.
        card: Its card.
        steps: The result of each step.
        notes: How the reads were counted, and any warnings.
    """

    directory: Path
    card: ModelCard
    steps: list[StepResult]
    notes: list[str]

    @property
    def changed(self) -> bool:
        """False if no step was adopted, so that the directory holds the starting model."""
        return any(step.adopted for step in self.steps)

    def summary(self) -> str:
        """Format the notes and the steps for the terminal."""
        content = "the adapted model" if self.changed else "the starting model, unchanged"
        command = f"mammoseg analyze --{self.card.task}-model {self.directory}"
        steps = [step.format_summary() for step in self.steps]
        return "\n".join([*self.notes, *steps, f"{self.directory} holds {content}. Use it with: {command}"])


def adapt(
    results: PathLike,
    out: PathLike,
    *,
    task: str,
    reads: PathLike | None = None,
    columns: Sequence[str] = (),
    id_column: str | None = None,
    reader: str | None = None,
    about: str = "",
    start_from: PathLike | None = None,
    fine_tune: bool = True,
    settings: Sequence[str] = (),
    progress: bool = False,
) -> Adaptation:
    """Fit a model to radiologists' reads, as `mammoseg adapt` does.

    Args:
        results: A results directory of `analyze`. It is not changed.
        out: The model directory to write.
        task: The task whose model is adapted.
        reads: A reader's sheet. By default the reads are those made in `review`.
        columns: The headings of the sheet's columns of reads, if they are not standard headings.
        id_column: The heading of the sheet's column of patient ids, if several could be.
        reader: Use only this reader's reads.
        about: A description of the reads, for the model's card.
        start_from: A model directory or a bundled model's name. By default it is the model that made the results.
        fine_tune: Also fine-tune the network, if there are enough corrected masks and PyTorch is installed.
        settings: Overrides of the fine-tuning recipe, such as `training.epochs=20`.
        progress: Show progress.
    """
    output_directory = Path(out)
    with open_result_set(results) as result_set:
        sheet_path = Path(reads) if reads else None
        collection = collect_reads(
            result_set, sheet_path, task_name=task, columns=columns, id_column=id_column, reader=reader
        )
        if start_from:
            initial_model = load_model(start_from, task=task, threads=1)
        else:
            initial_model = _load_results_model(result_set.store, collection)
        if output_directory.resolve() == initial_model.directory.resolve():
            raise MammosegError(f"{out}: this is the starting model, which would be lost; choose another --out")
        output_names = list_output_names(initial_model.directory)
        with open_output_directory(output_directory, "adapt", output_names) as directory:
            pipeline = AdaptationPipeline(result_set, collection, initial_model, progress=progress)
            # A training run's files name its patients, so it runs outside the model directory.
            with tempfile.TemporaryDirectory() as work_directory:
                if fine_tune and collection.task.has_mask:
                    pipeline.fit_network(Path(work_directory), reader, settings)
                pipeline.fit_thresholds()
                with directory.stage_files(output_names) as staging_directory:
                    card = write_model_directory(staging_directory, pipeline, about)
    return Adaptation(output_directory, card, pipeline.steps, pipeline.notes)


def _load_results_model(store: RecordStore, collection: ReadCollection) -> Model:
    """Load the model that made most of the compared predictions."""
    task_name = collection.task.name
    model_counts = Counter(model_id for read in collection.reference_reads for model_id in read.details.model_ids)
    ((model_id, _),) = model_counts.most_common(1)
    for directory in (store.get_model_directory(task_name, model_id), get_bundled_model_directory(task_name)):
        if directory and (directory / CARD_FILE).is_file():
            model = load_model(directory, threads=1)
            if model.id == model_id:
                return model
    raise MammosegError(
        f"{store.results_directory}: the model that made these results, {model_id}, is not found; name one with --from"
    )
