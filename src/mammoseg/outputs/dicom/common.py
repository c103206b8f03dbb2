"""What all DICOM results share: coded concepts, instance references, and the equipment attributes."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from io import BytesIO
from pathlib import Path, PurePosixPath
from typing import Any, Self

from pydicom import Dataset, FileMetaDataset, uid
from pydicom.multival import MultiValue

from mammoseg import __version__
from mammoseg.core.filesystem import write_file
from mammoseg.images.io.dicom.filter import RESULT_MANUFACTURER
from mammoseg.images.mammogram import Header
from mammoseg.outputs.dicom.source_header import COPIED_KEYWORDS
from mammoseg.tasks.base import TaskResult
from mammoseg.tasks.findings import Code
from mammoseg.tasks.views import format_view_name

RESEARCH_NOTICE = "Made by an algorithm, for research. Not for diagnosis."
BREAST_CODE = Code("76752008", "SCT", "Breast")

_MAX_CODE_VALUE_LENGTH = 16
_HANGING_ORDER = ("R CC", "L CC", "R MLO", "L MLO")


@dataclass(frozen=True)
class ObjectKind:
    """One kind of DICOM object that mammoseg writes."""

    name: str
    sop_class_uid: uid.UID
    modality: str
    series_number: int
    filename_prefix: str

    def format_filename(self, key: str) -> str:
        """Return the name of the file of this kind that `key` identifies.

        Args:
            key: The SOP Instance UID or, for a report, the study key.
        """
        return f"{self.filename_prefix}-{key}.dcm"


SEGMENTATION = ObjectKind("segmentation", uid.SegmentationStorage, "SEG", 901, "seg")
OVERLAY = ObjectKind("overlay", uid.SecondaryCaptureImageStorage, "OT", 902, "overlay")
REPORT = ObjectKind("report", uid.ComprehensiveSRStorage, "SR", 903, "report")
REJECTION_NOTE = ObjectKind("rejection note", uid.KeyObjectSelectionDocumentStorage, "KO", 904, "rejection")
RESULT_KINDS = (SEGMENTATION, OVERLAY, REPORT)
OBJECT_KINDS = (*RESULT_KINDS, REJECTION_NOTE)


def get_object_kind(path: str) -> ObjectKind:
    """Return the kind of the object at `path`, which is relative to the results directory.

    Args:
        path: A path relative to the results directory.
    """
    prefix = PurePosixPath(path).name.partition("-")[0]
    return next(kind for kind in OBJECT_KINDS if kind.filename_prefix == prefix)


@dataclass(frozen=True)
class InstanceReference:
    """The UIDs that locate one instance in an archive."""

    study_uid: str
    series_uid: str
    sop_class_uid: str
    sop_instance_uid: str

    @classmethod
    def from_dataset(cls, dataset: Dataset) -> Self:
        """Return the reference to `dataset` itself.

        Args:
            dataset: A DICOM object.
        """
        return cls(dataset.StudyInstanceUID, dataset.SeriesInstanceUID, dataset.SOPClassUID, dataset.SOPInstanceUID)

    def to_item(self, **attributes: Any) -> Dataset:
        """Return a SOP Instance Reference Macro item, with any further `attributes`.

        Args:
            attributes: Values by DICOM keyword.
        """
        return make_item(
            ReferencedSOPClassUID=self.sop_class_uid, ReferencedSOPInstanceUID=self.sop_instance_uid, **attributes
        )


def make_item(**attributes: Any) -> Dataset:
    """Return a sequence item with `attributes`, which are named by their DICOM keywords.

    Args:
        attributes: Values by DICOM keyword.
    """
    item = Dataset()
    set_attributes(item, attributes)
    return item


def set_attributes(dataset: Dataset, attributes: Mapping[str, Any]) -> None:
    """Set several attributes.

    Args:
        dataset: The DICOM object or sequence item to change.
        attributes: Values by DICOM keyword.
    """
    for keyword, value in attributes.items():
        setattr(dataset, keyword, value)


def make_code_item(code: Code) -> Dataset:
    """Return the Code Sequence Macro item of `code`.

    Args:
        code: A coded concept.
    """
    item = make_item(CodingSchemeDesignator=code.scheme, CodeMeaning=code.meaning[:64])
    if len(code.value) <= _MAX_CODE_VALUE_LENGTH:
        item.CodeValue = code.value
    else:
        item.LongCodeValue = code.value
    return item


def make_hierarchical_references(references: Iterable[InstanceReference]) -> list[Dataset]:
    """Return the items of a Hierarchical SOP Instance Reference Macro: `references` by study and series.

    Args:
        references: The instances. Each is listed once, however often it is given.
    """
    items_by_series: dict[str, dict[str, list[Dataset]]] = defaultdict(lambda: defaultdict(list))
    for reference in dict.fromkeys(references):
        items_by_series[reference.study_uid][reference.series_uid].append(reference.to_item())
    study_items = []
    for study_uid, series in items_by_series.items():
        series_items = [
            make_item(SeriesInstanceUID=series_uid, ReferencedSOPSequence=items) for series_uid, items in series.items()
        ]
        study_items.append(make_item(StudyInstanceUID=study_uid, ReferencedSeriesSequence=series_items))
    return study_items


def create_dataset(kind: ObjectKind, header: Dataset, *, series_uid: str, series_description: str) -> Dataset:
    """Start a DICOM object. `assign_instance_uid` completes it.

    Args:
        kind: The kind of object.
        header: The data set whose patient and study attributes are copied.
        series_uid: The Series Instance UID.
        series_description: The Series Description.
    """
    dataset = make_item(
        SpecificCharacterSet="ISO_IR 192",
        SOPClassUID=kind.sop_class_uid,
        Modality=kind.modality,
        StudyInstanceUID=header.StudyInstanceUID,
        SeriesInstanceUID=series_uid,
        SeriesNumber=kind.series_number,
        SeriesDescription=series_description[:64],
        InstanceNumber=1,
        Manufacturer=RESULT_MANUFACTURER,
        ManufacturerModelName=RESULT_MANUFACTURER,
        DeviceSerialNumber="0",
    )
    for keyword in COPIED_KEYWORDS:
        if keyword in header:
            setattr(dataset, keyword, header[keyword].value)
    return dataset


def get_instance_number(header: Header) -> int:
    """Return the Instance Number of an image's result, which sorts a series in the usual hanging order.

    Args:
        header: The image's header, with its laterality and view.
    """
    view_name = format_view_name(header)
    if view_name in _HANGING_ORDER:
        return _HANGING_ORDER.index(view_name) + 1
    return len(_HANGING_ORDER) + 1


def get_model_version(result: TaskResult) -> str:
    """Return the digest in the model id of `result`, which has the form `name@digest`.

    Args:
        result: A task's result.
    """
    return result.model.rpartition("@")[2][-64:]


def add_source_reference(dataset: Dataset, source: InstanceReference) -> None:
    """Record in `dataset` that it derives from the mammogram `source`.

    Args:
        dataset: A DICOM object.
        source: The UIDs of the source image.
    """
    dataset.SourceImageSequence = [source.to_item()]
    dataset.ReferencedSeriesSequence = [
        make_item(SeriesInstanceUID=source.series_uid, ReferencedInstanceSequence=[source.to_item()])
    ]


def get_source_reference(dataset: Dataset) -> InstanceReference:
    """Return the reference that `add_source_reference` recorded in `dataset`.

    Args:
        dataset: A DICOM object.
    """
    series = dataset.ReferencedSeriesSequence[0]
    instance = series.ReferencedInstanceSequence[0]
    return InstanceReference(
        dataset.StudyInstanceUID,
        series.SeriesInstanceUID,
        instance.ReferencedSOPClassUID,
        instance.ReferencedSOPInstanceUID,
    )


def compute_content_digest(dataset: Dataset) -> str:
    """Return a digest of the tags and values of `dataset`. It depends on no Python name.

    Args:
        dataset: A DICOM object.
    """
    hasher = hashlib.sha256()
    for element in dataset.iterall():
        value = element.value
        if element.VR == "SQ":
            value = len(value)
        elif isinstance(value, MultiValue):
            value = "\\".join(map(str, value))
        encoded = value if isinstance(value, bytes) else str(value).encode(errors="backslashreplace")
        hasher.update(f"{int(element.tag):08X}:{len(encoded)}:".encode())
        hasher.update(encoded)
    return hasher.hexdigest()


def assign_instance_uid(dataset: Dataset, sop_instance_uid: str) -> None:
    """Set the SOP Instance UID, and the attributes that are no part of the content: the time and software version.

    Args:
        dataset: A DICOM object.
        sop_instance_uid: The object's SOP Instance UID.
    """
    now = datetime.now()
    dataset.SOPInstanceUID = sop_instance_uid
    dataset.InstanceCreationDate = dataset.ContentDate = now.strftime("%Y%m%d")
    dataset.InstanceCreationTime = dataset.ContentTime = now.strftime("%H%M%S.%f")
    dataset.SoftwareVersions = __version__


def save_dataset(dataset: Dataset, path: Path) -> None:
    """Write `dataset` atomically to `path`, as a DICOM file in Explicit VR Little Endian.

    Args:
        dataset: A DICOM object.
        path: The file to write.
    """
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    content = BytesIO()
    dataset.save_as(content, enforce_file_format=True)
    write_file(path, content.getvalue())
