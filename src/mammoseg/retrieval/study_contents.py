"""Choosing the instances of a study to fetch: its 2D mammograms, and any rejection notes."""

from dataclasses import dataclass, field

from pydicom import Dataset, uid

from mammoseg.images.io.dicom.elements import get_code_string, get_numbers, get_sop_class, get_text, get_values
from mammoseg.images.io.dicom.filter import RESULT_MANUFACTURER, get_non_mammogram_reason
from mammoseg.images.io.dicom.view import is_synthesized
from mammoseg.retrieval.archive import ArchiveClient, RequestError
from mammoseg.retrieval.storage import is_2d_mammogram

# Computed radiography and scanned film are often filed under these, and not under MG.
_OTHER_IMAGE_MODALITIES = {"CR", "DX", "OT", "RG", "SC", ""}
_NOTE_MODALITY = "KO"
SERIES_KEYWORDS = (
    "SeriesInstanceUID",
    "Modality",
    "SeriesDescription",
    "BodyPartExamined",
    "Manufacturer",
    "NumberOfSeriesRelatedInstances",
)
IMAGE_KEYWORDS = (
    "SOPInstanceUID",
    "SOPClassUID",
    "InstanceNumber",
    "NumberOfFrames",
    "ImageType",
    "PresentationIntentType",
)


@dataclass
class StudyContents:
    """The instances of a study, as far as query replies tell them apart."""

    series_uids_by_instance: dict[str, str] = field(default_factory=dict)  # of those to fetch
    excluded_count: int = 0  # images that stay in the archive, such as raw images and DBT volumes


def may_be_mammography_study(study: Dataset) -> bool:
    """Return whether a match of a query by date is worth a query of its series. Most are other examinations.

    Args:
        study: A match of a study-level query.
    """
    modalities = _get_modalities(study)
    if not modalities or "MG" in modalities:
        return True
    return bool(modalities & _OTHER_IMAGE_MODALITIES) and _names_the_breast(_merge_attributes(study))


def list_study_contents(client: ArchiveClient, study: Dataset) -> StudyContents:
    """Query the series and instances of `study`, which is a match of a study-level query.

    Args:
        client: The connection to the archive.
        study: A match of a study-level query.

    Raises:
        RequestError: If a query failed or was truncated, so that a view could be missing.
    """
    contents = StudyContents()
    study_modalities = _get_modalities(study)
    if study_modalities and not study_modalities & {"MG", *_OTHER_IMAGE_MODALITIES}:
        return contents
    study_keys = {"StudyInstanceUID": get_text(study, "StudyInstanceUID")}
    all_series = _find_all_series(client, study, study_modalities)
    all_series = [series for series in all_series if get_text(series, "Manufacturer") != RESULT_MANUFACTURER]
    image_series = [series for series in all_series if _may_hold_mammograms(series, study)]
    note_series = [series for series in all_series if get_code_string(series, "Modality") == _NOTE_MODALITY]

    for series in image_series:
        series_uid = get_text(series, "SeriesInstanceUID")
        for instance in _find_all_instances(client, study_keys, series):
            if _is_excluded(_merge_attributes(study, series, instance)):
                contents.excluded_count += 1
            else:
                contents.series_uids_by_instance[get_text(instance, "SOPInstanceUID")] = series_uid
    if contents.series_uids_by_instance:
        for series in note_series:
            for instance in _find_all_instances(client, study_keys, series):
                instance_uid = get_text(instance, "SOPInstanceUID")
                contents.series_uids_by_instance[instance_uid] = get_text(series, "SeriesInstanceUID")
    return contents


def _find_all_series(client: ArchiveClient, study: Dataset, modalities: set[str]) -> list[Dataset]:
    keys = dict.fromkeys(SERIES_KEYWORDS, "") | {"StudyInstanceUID": get_text(study, "StudyInstanceUID")}
    expected_count = _get_count(study, "NumberOfStudyRelatedSeries")
    narrowing_keys = [{"Modality": modality} for modality in sorted(modalities)]
    narrowing_keys += [{"SeriesNumber": str(number)} for number in range(1, expected_count + 1)]
    return _find_all(client, "SERIES", keys, "SeriesInstanceUID", expected_count, narrowing_keys)


def _find_all_instances(client: ArchiveClient, study_keys: dict[str, str], series: Dataset) -> list[Dataset]:
    keys = dict.fromkeys(IMAGE_KEYWORDS, "") | study_keys | {"SeriesInstanceUID": get_text(series, "SeriesInstanceUID")}
    expected_count = _get_count(series, "NumberOfSeriesRelatedInstances")
    narrowing_keys = [{"InstanceNumber": str(number)} for number in (*range(1, expected_count + 1), 0)]
    return _find_all(client, "IMAGE", keys, "SOPInstanceUID", expected_count, narrowing_keys)


def _find_all(
    client: ArchiveClient,
    level: str,
    keys: dict[str, str],
    unique_keyword: str,
    expected_count: int,
    narrowing_keys: list[dict[str, str]],
) -> list[Dataset]:
    """Query one level. While there are fewer matches than `expected_count`, add each of `narrowing_keys` in turn."""
    reply = client.find(level, keys)
    matches = {get_text(match, unique_keyword): match for match in reply.matches}
    for extra_keys in narrowing_keys:
        if len(matches) >= expected_count:
            break
        for match in client.find(level, keys | extra_keys).matches:
            matches[get_text(match, unique_keyword)] = match
    if len(matches) < expected_count or (reply.is_truncated and not expected_count):
        raise RequestError(f"the archive truncated its reply at the {level} level to {len(matches)} matches")
    if not all(map(is_single_uid, matches)):
        raise RequestError(f"the archive's reply has a blank or invalid {unique_keyword}")
    return list(matches.values())


def is_single_uid(value: str) -> bool:
    """Return whether `value` can match only one entity in a request. A blank key would match all.

    Args:
        value: A UID from a query reply.
    """
    return bool(value) and not any(character in value for character in "*?\\")


def _get_modalities(study: Dataset) -> set[str]:
    return {str(modality).strip() for modality in get_values(study, "ModalitiesInStudy")}


def _get_count(match: Dataset, keyword: str) -> int:
    return int(max(get_numbers(match, keyword), default=0))


def _merge_attributes(*matches: Dataset) -> Dataset:
    merged = Dataset()
    for match in matches:
        for element in match:
            if not element.is_empty:
                merged.add(element)
    return merged


def _may_hold_mammograms(series: Dataset, study: Dataset) -> bool:
    modality = get_code_string(series, "Modality")
    if modality not in _OTHER_IMAGE_MODALITIES:
        return modality == "MG"
    return _names_the_breast(_merge_attributes(study, series))


def _names_the_breast(attributes: Dataset) -> bool:
    """A radiograph passes the header filter only if its body part or a description names the breast."""
    attributes.add_new("Modality", "CS", "DX")
    return get_non_mammogram_reason(attributes) is None


def _is_excluded(attributes: Dataset) -> bool:
    # Not every archive returns the number of frames, and this class holds a 2D image only if it is synthesized.
    is_volume_class = get_sop_class(attributes) == uid.BreastTomosynthesisImageStorage
    if is_volume_class and "NumberOfFrames" not in attributes and not is_synthesized(attributes):
        return True
    return not is_2d_mammogram(attributes)
