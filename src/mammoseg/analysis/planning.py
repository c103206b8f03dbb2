"""Deciding what a job must be told, and whether a stored record already satisfies it."""

from mammoseg.analysis.inputs import ManifestRow
from mammoseg.analysis.job import Job
from mammoseg.analysis.settings import AnalysisSettings
from mammoseg.outputs.masks import is_nonempty_file
from mammoseg.results.record import Record, Status, UserOverrides


def merge_user_overrides(stored: UserOverrides, row: ManifestRow | None, settings: AnalysisSettings) -> UserOverrides:
    """Combine this run's values with the stored ones. A blank cell withdraws a value; an absent column retains it.

    Args:
        stored: The values from earlier runs.
        row: The image's row in this run's manifest, if it has one.
        settings: This run's options.
    """
    header, columns, spacing_mm = dict(stored.header), dict(stored.columns), stored.spacing_mm
    if row:
        for field in (*row.header, *row.blank_fields):
            header.pop(field, None)
            columns.pop(f"{field}_as_given", None)
            if field == "view":
                header.pop("special_view", None)  # it was derived from the view
        header |= row.header
        columns |= row.columns
        if row.spacing_mm or "pixel_spacing_mm" in row.blank_fields:
            spacing_mm = row.spacing_mm
    return UserOverrides(
        header=dict(sorted(header.items())),
        columns=columns,
        spacing_mm=spacing_mm,
        default_spacing_mm=settings.pixel_spacing_mm or stored.default_spacing_mm,
        trust_image=settings.trust_images or stored.trust_image,
    )


def is_up_to_date(record: Record, job: Job) -> bool:
    """Return whether a record has everything that a job requests. Errors are retried, since they may be transient.

    Args:
        record: The stored record of the job's image.
        job: The job.
    """
    settings = job.settings
    if record.status == Status.ERROR:
        return False
    if any(record.request_digests.get(name) != job.compute_request_digest(name) for name in settings.models):
        return False
    if record.status == Status.SKIPPED:
        return True
    is_dicom_input = bool(record.header.pixel_digest)
    if settings.dicom and is_dicom_input and record.results and not record.dicom:
        return False
    if settings.write_previews and not record.previews:
        return False
    requested_results = [record.results[name] for name in settings.models if name in record.results]
    if settings.probabilities and any(result.mask and not result.probability_png for result in requested_results):
        return False
    # A cached probability map only saves time, so one that was deleted is not recomputed until it is needed.
    cached_maps = {result.probabilities for result in record.results.values()}
    required_files = record.output_files.keys() - cached_maps
    return all(is_nonempty_file(settings.output_directory / name) for name in required_files)
