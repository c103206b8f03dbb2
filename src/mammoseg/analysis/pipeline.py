"""The analysis of one image. Local workers, the cluster and the DICOM node all call it.

It only adds files, whose names are derived from their content. `incremental` decides whether its record is stored.
"""

from contextlib import suppress

from mammoseg.analysis.job import Job
from mammoseg.analysis.settings import ModelReference
from mammoseg.core.errors import MammosegError
from mammoseg.core.types import Mask
from mammoseg.images.breast_mask import BreastRegion
from mammoseg.images.io.raster import write_png
from mammoseg.images.io.source import compute_content_digest
from mammoseg.images.mammogram import Mammogram, Spacing, scale_to_uint16
from mammoseg.inference.model import Model, load_model
from mammoseg.inference.probability_cache import CachingModel
from mammoseg.outputs.masks import build_result_stem, is_nonempty_file, load_model_mask, write_mask
from mammoseg.outputs.overlays import write_previews
from mammoseg.results.record import Record, Status
from mammoseg.results.source_images import load_with_overrides
from mammoseg.tasks.base import TaskResult
from mammoseg.tasks.measurement import TaskOutput, explain_missing_spacing, is_spacing_missing, run_task
from mammoseg.tasks.registry import TASKS

_SPACING_OPTION = "--pixel-spacing"


def analyze_image(job: Job, threads: int = 1) -> Record:
    """Analyse one image and write its files. It does not raise: a failure becomes the record's status.

    Args:
        job: The image, its previous record and the settings.
        threads: The number of threads for each network. 0 means every available core.
    """
    if not job.source.content_hash:
        with suppress(OSError, MammosegError):  # reading the image reports the same error
            source = job.source.model_copy(update={"content_hash": compute_content_digest(job.path)})
            job = job.model_copy(update={"source": source})
    try:
        return _run_job(job, threads)
    except Exception as error:  # no failure on one image may stop the run
        return job.make_failure_record(error)


def _run_job(job: Job, threads: int) -> Record:
    record, mammogram, breast = _load_job_image(job)
    previous = job.previous_record
    if previous and previous.status == Status.OK and previous.is_same_image(record):
        record = _carry_over_results(previous, record, mammogram)
        previous_results = previous.results
    else:
        record = record.model_copy(update={"unmeasured": {}})
        previous_results = {}

    results, unmeasured = dict(record.results), dict(record.unmeasured)
    new_masks = {}
    for name, reference in job.settings.models.items():
        results.pop(name, None)
        unmeasured.pop(name, None)
        model = CachingModel(_load_referenced_model(reference, threads), job.settings.output_directory)
        output = None
        if not is_spacing_missing(model.card, mammogram):
            output = run_task(mammogram, breast, model, job.settings.options)
        if output is None or output.result is None:
            unmeasured[name] = explain_missing_spacing(mammogram, _SPACING_OPTION)
            continue
        results[name] = model.model.stamp_result(output.result)
        if TASKS[name].has_mask:
            new_masks[name] = output.measurement_input.mask
            results[name] = _write_mask_files(job, record, model, output, results[name], previous_results.get(name))

    reasons = [f"{task.label} not measured: {unmeasured[name]}" for name, task in TASKS.items() if name in unmeasured]
    record = record.model_copy(update={"message": "; ".join(reasons), "results": results, "unmeasured": unmeasured})
    return _write_previews_and_dicom(job, record, mammogram, breast, new_masks)


def _load_job_image(job: Job) -> tuple[Record, Mammogram, BreastRegion]:
    """Load the job's image, and return it with a record that has no results yet."""
    record = job.make_empty_record(Status.OK, "")
    mammogram, breast = load_with_overrides(job.path, record)
    warnings = [*record.warnings, *mammogram.warnings]
    if breast.is_too_small:
        warnings.append("nothing shaped like a breast was found, so the results are doubtful")
    image_fields = {
        "header": mammogram.header,
        "warnings": tuple(warnings),
        "is_breast_view": True,
        "shape": mammogram.pixels.shape,
        "breast_area_px": round(breast.area_px),
    }
    return record.model_copy(update=image_fields), mammogram, breast


def _load_referenced_model(reference: ModelReference, threads: int) -> Model:
    model = load_model(reference.directory, threads=threads)
    if model.id != reference.id:
        raise MammosegError(f"{reference.directory}: the model changed while the run was under way")
    return model


def _carry_over_results(previous: Record, record: Record, mammogram: Mammogram) -> Record:
    """Return `record` with the results and files of the `previous` record of its image, at the current spacing."""
    old_spacing, new_spacing = previous.header.spacing, record.header.spacing
    old_override, new_override = _get_spacing_overrides(previous), _get_spacing_overrides(record)
    if old_spacing and not new_spacing and any(new_override) and new_override != old_override:
        raise MammosegError(f"{record.path}: the pixel spacing that is now given is impossible for this breast")

    results, unmeasured = dict(previous.results), dict(previous.unmeasured)
    if _get_pixel_size(old_spacing) != _get_pixel_size(new_spacing):
        unmeasured = dict.fromkeys(unmeasured, "that task has not been run since the spacing was given")
        for task, result in previous.task_results:
            if rescaled := task.rescale_result(result, old_spacing, new_spacing):
                results[task.name] = rescaled
            else:
                del results[task.name]
                unmeasured[task.name] = explain_missing_spacing(mammogram, _SPACING_OPTION)
    return record.model_copy(
        update={
            "results": results,
            "unmeasured": unmeasured,
            "request_digests": previous.request_digests | record.request_digests,
            "previews": previous.previews,
            "dicom": previous.dicom,
        }
    )


def _get_spacing_overrides(record: Record) -> tuple[float | None, float | None]:
    return record.user_overrides.spacing_mm, record.user_overrides.default_spacing_mm


def _get_pixel_size(spacing: Spacing | None) -> tuple[float, float] | None:
    return (spacing.row, spacing.column) if spacing else None


def _write_mask_files(
    job: Job,
    record: Record,
    model: CachingModel,
    output: TaskOutput,
    result: TaskResult,
    previous_result: TaskResult | None,
) -> TaskResult:
    """Write the mask, and the probability map if it is requested or was before. Return `result` with their names."""
    directory, inputs = job.settings.output_directory, output.measurement_input
    result = write_mask(directory, record, model.card.task, result, inputs.mask, previous_result)
    result = result.model_copy(update={"probabilities": model.cache_path})
    if not (job.settings.probabilities or (previous_result and previous_result.probability_png)):
        return result
    name = f"probabilities/{build_result_stem(record, model.cache_path)}-{model.card.task}.png"
    if not is_nonempty_file(directory / name):
        if model.was_cache_hit:  # a cached map has no background
            output = run_task(inputs.mammogram, inputs.breast, model.model, job.settings.options)
        write_png(directory / name, scale_to_uint16(output.network_probability))
    return result.model_copy(update={"probability_png": name})


def _write_previews_and_dicom(
    job: Job, record: Record, mammogram: Mammogram, breast: BreastRegion, new_masks: dict[str, Mask]
) -> Record:
    """Write the previews and DICOM objects that are requested, or that exist and must follow the new results."""
    settings, directory = job.settings, job.settings.output_directory
    needs_previews = settings.write_previews or record.previews
    needs_dicom = (settings.dicom or record.dicom) and record.header.pixel_digest
    if not (needs_previews or needs_dicom):
        return record
    masks = {
        task.name: new_masks[task.name] if task.name in new_masks else load_model_mask(directory, record, result)
        for task, result in record.task_results
        if task.has_mask
    }
    previews = write_previews(directory, record, mammogram, breast, masks) if needs_previews else None
    dicom = None
    if needs_dicom and record.results:
        from mammoseg.outputs.dicom.image_results import write_image_results

        dicom = write_image_results(
            directory, record, mammogram, breast, masks, series_per_image=settings.dicom_series_per_image
        )
    return record.model_copy(update={"previews": previews, "dicom": dicom})
