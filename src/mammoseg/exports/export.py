"""`mammoseg export`: validation of the options, and dispatch to the formats."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from mammoseg.cohorts.participant_flow import describe_unanalysed_files
from mammoseg.cohorts.selection import load_selection
from mammoseg.cohorts.sites import ResultSet, open_result_set
from mammoseg.core.errors import MammosegError
from mammoseg.core.output_directory import open_output_directory, read_owned_names
from mammoseg.core.types import PathLike
from mammoseg.exports import cvat, manifest, nrrd
from mammoseg.exports.deidentified import DeidentificationOptions, export_deidentified
from mammoseg.exports.mask_sources import iter_segmented_images
from mammoseg.exports.shared_directory import DEIDENTIFIED_COMMAND
from mammoseg.exports.writer import ExportWriter
from mammoseg.tasks.registry import TASKS, AnyTask, get_task

_DEIDENTIFIED = "deidentified"
_MASK_WRITERS = {"nrrd": nrrd.write_nrrd, "cvat": cvat.write_cvat, "manifest": manifest.write_manifests}


@dataclass(frozen=True)
class ExportResult:
    """What `export` wrote.

    Attributes:
        out: The output directory.
        images: The number of exported images.
        failures: For each image that could not be exported, its path and the reason.
        notes: Warnings, and how the inputs were interpreted.
    """

    out: Path
    images: int
    failures: tuple[str, ...]
    notes: tuple[str, ...]


def export(
    results: PathLike | Sequence[PathLike],
    out: PathLike,
    *,
    format: str,
    site: Sequence[str] = (),
    task: str | None = None,
    reviewed_only: bool = False,
    key: PathLike | None = None,
    pictures: bool = False,
    allow_burned_in: bool = False,
    keep: Sequence[str] = (),
    lookup: PathLike | None = None,
    clinical: PathLike | None = None,
    id_column: str | None = None,
    index_date: str | None = None,
    index_rule: str | None = None,
    within_days: int | None = None,
    exclude: Sequence[str] = (),
    progress: bool = False,
) -> ExportResult:
    """Export results, as `mammoseg export` does. An image that fails is listed in the result, and does not raise.

    `task` and `reviewed_only` apply to the mask formats, and the arguments from `key` to `exclude` to `deidentified`.

    Args:
        results: A results directory, or several.
        out: The output directory.
        format: `deidentified`, `nrrd`, `cvat` or `manifest`.
        site: As for `cohort`.
        task: Export the masks of this task only.
        reviewed_only: Omit the masks that no reader has checked.
        key: The file with the pseudonymisation key, which is created if it does not exist. By default
            `records/pseudonym.key` in the results directory.
        pictures: Add an overlay of each breast with its contours.
        allow_burned_in: Also add the overlays of images whose header says BurnedInAnnotation YES.
        keep: Columns of the clinical table or the manifests to include, each as `NAME` or as `NAME:TYPE` with the type
            `date`, `age`, `number` or `category`.
        lookup: A file outside `out`, to which each pseudonym is written with its patient id.
        clinical: As for `cohort`.
        id_column: As for `cohort`.
        index_date: As for `cohort`.
        index_rule: As for `cohort`.
        within_days: As for `cohort`.
        exclude: As for `cohort`.
        progress: Show progress bars.
    """
    output_directory = Path(out)
    if format == _DEIDENTIFIED:
        _refuse_options(format, task=task, reviewed_only=reviewed_only)
        if allow_burned_in and not pictures:
            raise MammosegError("--allow-burned-in needs --pictures")
        selection = load_selection(
            clinical=clinical,
            id_column=id_column,
            index_date=index_date,
            index_rule=index_rule,
            within_days=within_days,
            exclude=exclude,
        )
        options = DeidentificationOptions(
            key_path=Path(key) if key else None,
            lookup_path=Path(lookup) if lookup else None,
            keep=[keep] if isinstance(keep, str) else keep,
            include_overlays=pictures,
            allow_burned_in=allow_burned_in,
        )
        with open_result_set(results, site) as result_set:
            writer = export_deidentified(result_set, output_directory, selection, options, progress=progress)
    elif format in _MASK_WRITERS:
        _refuse_options(format, key=key, pictures=pictures, allow_burned_in=allow_burned_in, keep=keep, lookup=lookup)
        _refuse_options(format, clinical=clinical, id_column=id_column, index_date=index_date, exclude=exclude)
        _refuse_options(format, index_rule=index_rule, within_days=within_days is not None)
        tasks = _select_mask_tasks(task)
        with open_result_set(results, site) as result_set:
            writer = _export_masks(result_set, output_directory, format, tasks, reviewed_only, progress=progress)
    else:
        raise MammosegError(f"format must be one of {_DEIDENTIFIED}, {', '.join(_MASK_WRITERS)}, got {format!r}")
    return ExportResult(output_directory, writer.image_count, tuple(writer.failures), tuple(writer.notes))


def _refuse_options(format: str, **options: object) -> None:
    for name, value in options.items():
        if value:
            raise MammosegError(f"--{name.replace('_', '-')} does not apply to the format {format}")


def _select_mask_tasks(task_name: str | None) -> list[AnyTask]:
    if task_name is None:
        return [task for task in TASKS.values() if task.has_mask]
    task = get_task(task_name)
    if not task.has_mask:
        raise MammosegError(f"--task {task_name}: that task has no masks; its values are in --format {_DEIDENTIFIED}")
    return [task]


def _export_masks(
    result_set: ResultSet,
    output_directory: Path,
    format: str,
    tasks: Sequence[AnyTask],
    reviewed_only: bool,
    *,
    progress: bool,
) -> ExportWriter:
    if DEIDENTIFIED_COMMAND in read_owned_names(output_directory).values():
        raise MammosegError(
            f"{output_directory} holds a de-identified export, and this one has ids; choose another --out"
        )
    names_by_format = {"nrrd": nrrd.OUTPUT_NAMES, "cvat": cvat.OUTPUT_NAMES, "manifest": [task.name for task in tasks]}
    output_names = names_by_format[format]
    with open_output_directory(output_directory, f"export {format}", output_names) as directory:
        writer = ExportWriter(directory, progress=progress)
        writer.remove_temporary_files(output_names)
        images = iter_segmented_images(result_set, tasks, reviewed_only=reviewed_only)
        _MASK_WRITERS[format](writer, images, tasks, ["site"] if result_set.has_site_column else [])
        if not writer.failures:  # an input that is only temporarily unavailable retains its earlier files
            writer.remove_stale_files(output_names)
    source_counts = ", ".join(f"{source}: {count:,}" for source, count in writer.mask_source_counts.most_common())
    writer.notes.insert(0, f"Masks by source: {source_counts}.")
    writer.notes += [*describe_unanalysed_files(result_set.repository), *result_set.notes]
    return writer
