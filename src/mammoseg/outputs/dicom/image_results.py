"""Writing the DICOM results of one image."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

import pydicom
from pydicom import Dataset

from mammoseg.core.types import Mask
from mammoseg.core.warning_filter import suppress_library_warnings
from mammoseg.images.breast_mask import BreastRegion
from mammoseg.images.io.dicom.parser import open_dicom
from mammoseg.images.mammogram import Mammogram
from mammoseg.outputs.dicom.common import OVERLAY, SEGMENTATION, get_source_reference, save_dataset
from mammoseg.outputs.dicom.secondary_capture import add_overlay_pixels, build_overlay_header
from mammoseg.outputs.dicom.segmentation import build_segmentation
from mammoseg.outputs.dicom.source_header import COPIED_KEYWORDS, sanitize_source_header
from mammoseg.outputs.masks import is_nonempty_file
from mammoseg.results.record import DicomFiles, Record


def write_image_results(
    output_directory: Path,
    record: Record,
    mammogram: Mammogram,
    breast: BreastRegion,
    masks: Mapping[str, Mask],
    *,
    series_per_image: bool = False,
) -> DicomFiles:
    """Write the overlay and, if a task has a mask, the Segmentation. An object that exists is not written again.

    Args:
        output_directory: The results directory.
        record: The image's record. Its `dicom` names the objects of the previous analysis, if any.
        mammogram: The source image.
        breast: The breast's region.
        masks: The mask of each task that has one.
        series_per_image: Give the Segmentation its own series.

    Returns:
        The paths of the objects, relative to `output_directory`.
    """
    with suppress_library_warnings():
        header = sanitize_source_header(open_dicom(record.path, pixels=False), record)
        study_directory = f"dicom/{header.StudyInstanceUID}"

        segmentation_path = masks_digest = ""
        if masks:
            segmentation = build_segmentation(header, record, masks, series_per_image=series_per_image)
            masks_digest = hashlib.sha256(segmentation.PixelData).hexdigest()
            segmentation_path = f"{study_directory}/{SEGMENTATION.format_filename(segmentation.SOPInstanceUID)}"
            if record.dicom and _is_released_equivalent(output_directory / record.dicom.segmentation, segmentation):
                segmentation_path = record.dicom.segmentation
            elif not is_nonempty_file(output_directory / segmentation_path):
                save_dataset(segmentation, output_directory / segmentation_path)

        overlay = build_overlay_header(header, record, masks_digest)
        overlay_path = f"{study_directory}/{OVERLAY.format_filename(overlay.SOPInstanceUID)}"
        if not is_nonempty_file(output_directory / overlay_path):
            add_overlay_pixels(overlay, record, mammogram, breast, masks)
            save_dataset(overlay, output_directory / overlay_path)
    return DicomFiles(segmentation=segmentation_path, capture=overlay_path)


def _is_released_equivalent(path: Path, segmentation: Dataset) -> bool:
    """Return whether `path` is a Segmentation of version 0.4 or earlier with the same findings as `segmentation`.

    Such a file retains its UID, because an archive may hold it already. It has no frame of reference.
    """
    if not path.is_file() or not is_nonempty_file(path):
        return False
    previous = pydicom.dcmread(path)
    return "FrameOfReferenceUID" not in previous and _summarize_segmentation(previous) == _summarize_segmentation(
        segmentation
    )


def _summarize_segmentation(segmentation: Dataset) -> tuple[object, ...]:
    """Return what a Segmentation states, without its wording and encoding."""
    return (
        [str(segmentation.get(keyword) or "") for keyword in COPIED_KEYWORDS],
        get_source_reference(segmentation),
        [
            (
                item.TrackingID.removesuffix(item.SegmentLabel),
                item.SegmentedPropertyTypeCodeSequence[0].get("CodeValue"),
                item.SegmentAlgorithmName,
            )
            for item in segmentation.SegmentSequence
        ],
        list(segmentation.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0].PixelSpacing),
        segmentation.PixelData,
    )
