"""The Segmentation object of one image: a binary segment for each finding of each task that has a mask."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from pydicom import Dataset
from pydicom.tag import Tag
from pydicom.valuerep import DS

from mammoseg.core.types import Mask
from mammoseg.images.mammogram import Spacing
from mammoseg.outputs.dicom.common import (
    BREAST_CODE,
    RESEARCH_NOTICE,
    SEGMENTATION,
    InstanceReference,
    add_source_reference,
    assign_instance_uid,
    compute_content_digest,
    create_dataset,
    get_instance_number,
    get_model_version,
    make_code_item,
    make_item,
    set_attributes,
)
from mammoseg.outputs.dicom.uids import derive_uid
from mammoseg.results.record import Record
from mammoseg.tasks.base import RgbColor, TaskResult
from mammoseg.tasks.encoded_mask import select_component
from mammoseg.tasks.findings import Code, Finding
from mammoseg.tasks.registry import AnyTask
from mammoseg.tasks.views import format_view_name

_ABNORMAL_STRUCTURE = Code("49755003", "SCT", "Morphologically abnormal structure")
_ARTIFICIAL_INTELLIGENCE = Code("123110", "DCM", "Artificial Intelligence")
_SOURCE_IMAGE_PURPOSE = Code("121322", "DCM", "Source image for image processing operation")
_SEGMENTATION_DERIVATION = Code("113076", "DCM", "Segmentation")

# Linear sRGB to CIE XYZ with the D50 white point of the ICC profile connection space.
_RGB_TO_XYZ = np.array([[0.43607, 0.38506, 0.14308], [0.22250, 0.71688, 0.06062], [0.01393, 0.09710, 0.71417]])


@dataclass(frozen=True)
class Segment:
    """One finding, with the task and the result that it belongs to."""

    task: AnyTask
    result: TaskResult
    finding: Finding


def list_segments(record: Record) -> list[Segment]:
    """Return the segments of `record` in order. The list is empty if no task of the record has a mask.

    A Segmentation needs at least one segment, so an image without findings gets one empty segment.

    Args:
        record: The image's record.
    """
    mask_results = [(task, result) for task, result in record.task_results if task.has_mask]
    segments = [
        Segment(task, result, finding) for task, result in mask_results for finding in task.get_findings(result)
    ]
    if mask_results and not segments:
        task, result = mask_results[0]
        return [Segment(task, result, Finding(f"{task.title}: none detected", present=False))]
    return segments


def build_segmentation(
    header: Dataset, record: Record, masks: Mapping[str, Mask], *, series_per_image: bool = False
) -> Dataset:
    """Build the Segmentation of one image. Its SOP Instance UID derives from its content.

    Args:
        header: The sanitized header of the source image.
        record: The image's record, which has a result of at least one task with a mask.
        masks: The mask of each such task, on the image's pixel grid.
        series_per_image: Give the object its own series, and not the study's series of Segmentations.
    """
    source = InstanceReference.from_dataset(header)
    segments = list_segments(record)
    dataset = _create_in_series(header, record, series_per_image=series_per_image)
    add_source_reference(dataset, source)
    set_attributes(
        dataset,
        {
            "InstanceNumber": get_instance_number(record.header),
            "ImageType": ["DERIVED", "PRIMARY"],
            "ContentLabel": "MAMMOSEG",
            "ContentDescription": f"{format_view_name(record.header)} {RESEARCH_NOTICE}".strip()[:64],
            "ContentCreatorName": "",
            "LossyImageCompression": header.LossyImageCompression,
            "SegmentationType": "BINARY",
            "SegmentsOverlap": "YES" if _have_overlap(masks.values()) else "NO",
            "SegmentSequence": [
                _describe_segment(record, number, segment) for number, segment in enumerate(segments, 1)
            ],
        },
    )
    _add_functional_groups(dataset, source, len(segments), record.header.spacing)
    _add_pixel_data(dataset, segments, masks)

    instance_uid = derive_uid("segmentation", compute_content_digest(dataset), record.header.pixel_digest)
    for item in dataset.SegmentSequence:
        item.TrackingUID = derive_uid("finding", instance_uid, item.SegmentNumber)
    assign_instance_uid(dataset, instance_uid)
    return dataset


def _create_in_series(header: Dataset, record: Record, *, series_per_image: bool) -> Dataset:
    remark = "research" if record.header.spacing else "research; sizes are pixels, not mm"
    view_name = format_view_name(record.header) if series_per_image else ""
    description = f"mammoseg {view_name or 'segmentations'} ({remark})"
    series_key = header.SOPInstanceUID if series_per_image else header.StudyInstanceUID
    series_uid = derive_uid("segmentation series", series_key, remark)
    dataset = create_dataset(SEGMENTATION, header, series_uid=series_uid, series_description=description)
    # PS3.3 table A.51-2 allows the plane position and orientation only with a frame of reference, and C.7.4.1.1.1
    # allows one frame of reference in a series. The geometry is nominal, so the source's own must not be claimed.
    dataset.FrameOfReferenceUID = derive_uid("frame of reference", series_uid)
    dataset.PositionReferenceIndicator = ""
    return dataset


def _have_overlap(masks: Iterable[Mask]) -> bool:
    return any(np.any(first & second) for first, second in combinations(masks, 2))


def _describe_segment(record: Record, number: int, segment: Segment) -> Dataset:
    model_name = segment.result.model[-64:]
    algorithm = make_item(
        AlgorithmFamilyCodeSequence=[make_code_item(_ARTIFICIAL_INTELLIGENCE)],
        AlgorithmName=model_name,
        AlgorithmVersion=get_model_version(segment.result),
    )
    return make_item(
        SegmentNumber=number,
        SegmentLabel=segment.finding.label[:64],
        SegmentDescription=f"{RESEARCH_NOTICE} {segment.result.caveat}"[:1024],
        SegmentedPropertyCategoryCodeSequence=[make_code_item(_ABNORMAL_STRUCTURE)],
        SegmentedPropertyTypeCodeSequence=[make_code_item(segment.task.code)],
        AnatomicRegionSequence=[make_code_item(BREAST_CODE)],
        SegmentAlgorithmType="AUTOMATIC",
        SegmentAlgorithmName=model_name,
        SegmentationAlgorithmIdentificationSequence=[algorithm],
        RecommendedDisplayCIELabValue=convert_to_cielab(segment.task.color),
        TrackingID=format_tracking_id(record, segment.finding),
    )


def format_tracking_id(record: Record, finding: Finding) -> str:
    """Return the name of a finding within its study, such as `L MLO Mass 1`.

    Args:
        record: The image's record.
        finding: One of the image's findings.
    """
    return f"{format_view_name(record.header)} {finding.label}".strip()


def convert_to_cielab(color: RgbColor) -> list[int]:
    """Return an sRGB `color` as the three 16-bit CIELab values of PS3.3 C.10.7.1.1.

    Args:
        color: Red, green and blue, each from 0 to 255.
    """
    encoded = np.array(color) / 255
    linear = np.where(encoded <= 0.04045, encoded / 12.92, ((encoded + 0.055) / 1.055) ** 2.4)
    relative_xyz = _RGB_TO_XYZ @ linear / _RGB_TO_XYZ.sum(axis=1)
    x, y, z = np.where(relative_xyz > 0.008856, np.cbrt(relative_xyz), 7.787 * relative_xyz + 16 / 116)
    fractions = ((116 * y - 16) / 100, (500 * (x - y) + 128) / 255, (200 * (y - z) + 128) / 255)
    return [round(float(fraction) * 65535) for fraction in fractions]


def _add_functional_groups(
    dataset: Dataset, source: InstanceReference, frame_count: int, spacing: Spacing | None
) -> None:
    """Put all frames on one nominal plane. A projection has no position in space, but OHIF and dcmqi need one."""
    # Without a spacing the grid is the unit grid, which those readers assume for the source image too.
    steps = (spacing.row, spacing.column) if spacing else (1, 1)
    pixel_measures = make_item(PixelSpacing=[DS(step, auto_format=True) for step in steps], SliceThickness=1)
    dataset.SharedFunctionalGroupsSequence = [
        make_item(
            PixelMeasuresSequence=[pixel_measures],
            PlaneOrientationSequence=[make_item(ImageOrientationPatient=[1, 0, 0, 0, 1, 0])],
        )
    ]
    dataset.PerFrameFunctionalGroupsSequence = [
        _make_frame_groups(source, segment_number) for segment_number in range(1, frame_count + 1)
    ]
    organization_uid = derive_uid("dimension organization", dataset.SeriesInstanceUID)
    dataset.DimensionOrganizationSequence = [make_item(DimensionOrganizationUID=organization_uid)]
    dataset.DimensionIndexSequence = [
        make_item(
            DimensionOrganizationUID=organization_uid,
            DimensionIndexPointer=Tag("ReferencedSegmentNumber"),
            FunctionalGroupPointer=Tag("SegmentIdentificationSequence"),
            DimensionDescriptionLabel="Referenced Segment Number",
        )
    ]


def _make_frame_groups(source: InstanceReference, segment_number: int) -> Dataset:
    source_item = source.to_item(
        SpatialLocationsPreserved="YES", PurposeOfReferenceCodeSequence=[make_code_item(_SOURCE_IMAGE_PURPOSE)]
    )
    derivation = make_item(
        SourceImageSequence=[source_item], DerivationCodeSequence=[make_code_item(_SEGMENTATION_DERIVATION)]
    )
    return make_item(
        DerivationImageSequence=[derivation],
        FrameContentSequence=[make_item(DimensionIndexValues=segment_number)],
        PlanePositionSequence=[make_item(ImagePositionPatient=[0, 0, 0])],
        SegmentIdentificationSequence=[make_item(ReferencedSegmentNumber=segment_number)],
    )


def _add_pixel_data(dataset: Dataset, segments: list[Segment], masks: Mapping[str, Mask]) -> None:
    rows, columns = masks[segments[0].task.name].shape
    set_attributes(
        dataset,
        {
            "Rows": rows,
            "Columns": columns,
            "NumberOfFrames": len(segments),
            "SamplesPerPixel": 1,
            "PhotometricInterpretation": "MONOCHROME2",
            "PresentationLUTShape": "IDENTITY",
            "PixelRepresentation": 0,
            "BitsAllocated": 1,
            "BitsStored": 1,
            "HighBit": 0,
        },
    )
    frames = (select_component(masks[segment.task.name], segment.finding.box) for segment in segments)
    dataset.add_new("PixelData", "OB", pack_binary_frames(frames))


def pack_binary_frames(frames: Iterable[Mask]) -> bytes:
    """Pack `frames` at one bit a pixel, without padding between them (PS3.5 8.1.1). One is unpacked at a time.

    Args:
        frames: Binary masks of one shape.
    """
    packed = bytearray()
    remainder = np.zeros(0, bool)
    for frame in frames:
        bits = np.concatenate([remainder, frame.ravel()]) if remainder.size else frame.ravel()
        whole_byte_bits = bits.size - bits.size % 8
        packed += np.packbits(bits[:whole_byte_bits], bitorder="little").tobytes()
        remainder = bits[whole_byte_bits:]
    packed += np.packbits(remainder, bitorder="little").tobytes()
    return bytes(packed) + bytes(len(packed) % 2)
