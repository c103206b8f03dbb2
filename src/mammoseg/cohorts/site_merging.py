"""Merging the records and the reads of several results directories, so that they can be used like one."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from mammoseg.cohorts.site_identity import DirectoryPatient, group_directory_patients
from mammoseg.core.filesystem import compute_digest
from mammoseg.images.placeholders import is_placeholder_id
from mammoseg.results.annotations import ReadStore, compute_image_id
from mammoseg.results.birth_date_hash import hash_birth_date, read_hash_key
from mammoseg.results.read_schema import Grading, MaskCorrection
from mammoseg.results.reason import Reason
from mammoseg.results.record import Record, Status
from mammoseg.results.review_sample import ReviewSample
from mammoseg.results.store import RecordStore
from mammoseg.studies.identity import split_patients
from mammoseg.tasks.base import TaskResult


class _MergedIdentity(NamedTuple):
    """The values under which `split_patients` groups a record as `group_directory_patients` decided."""

    birth_date_hash: str
    issuer: str | None  # None leaves the record's own


@dataclass
class MergeResult:
    """Where the merged records came from, and how many ids and images the directories share."""

    directory_indices: dict[str, int] = field(default_factory=dict)  # by `Record.name`; absent for the first directory
    merged_patient_count: int = 0
    separated_id_count: int = 0
    duplicate_image_count: int = 0


def merge_stores(
    stores: Sequence[RecordStore], sites: Sequence[str], merged_store: RecordStore, *, are_sites_declared: bool
) -> MergeResult:
    """Index the records of all `stores` in `merged_store`. Of two copies of an image, the earlier store's counts.

    Args:
        stores: The stores of the results directories.
        sites: The site name of each store.
        merged_store: An empty, temporary store.
        are_sites_declared: Whether the user named the sites.
    """
    result = MergeResult()
    identities = _resolve_shared_ids(stores, sites, are_sites_declared, result)
    earlier_images: set[str] = set()
    position = 0
    for directory_index, store in enumerate(stores):
        directory_images = set()
        for record in store.iter_records():
            if identity := identities.get((directory_index, record.name)):
                record = _apply_identity(record, identity)
            if directory_index > 0:
                if merged_store.get_by_name(record.name):  # two machines may use the same path
                    record = record.model_copy(update={"name": f"{record.name}-{directory_index}"})
                result.directory_indices[record.name] = directory_index
            if record.status == Status.OK:
                image_key = _compute_duplicate_key(record)
                directory_images.add(image_key)
                if image_key in earlier_images:
                    record = _convert_to_duplicate(record)
                    result.duplicate_image_count += 1
            merged_store.update_index(record, position)
            position += 1
        earlier_images |= directory_images
    return result


def _resolve_shared_ids(
    stores: Sequence[RecordStore], sites: Sequence[str], are_sites_declared: bool, result: MergeResult
) -> dict[tuple[int, str], _MergedIdentity]:
    """Return an identity for each record whose patient id is in several directories, by directory and record name."""
    directories_by_group = defaultdict(list)
    for directory_index, store in enumerate(stores):
        for group_key in store.get_group_keys(start=0):
            directories_by_group[group_key].append(directory_index)
    hash_keys = [read_hash_key(store.records_directory) for store in stores]
    identities: dict[tuple[int, str], _MergedIdentity] = {}
    for group_key, directory_indices in directories_by_group.items():
        if len(directory_indices) == 1:
            continue
        patients = [
            DirectoryPatient(index, sites[index], partition.records, hash_keys[index])
            for index in directory_indices
            for partition in split_patients(stores[index].get_group(group_key))
        ]
        if is_placeholder_id(patients[0].patient_id):
            continue
        persons = group_directory_patients(patients, are_sites_declared=are_sites_declared)
        result.merged_patient_count += sum(len(person) > 1 for person in persons)
        result.separated_id_count += len(persons) > 1
        for person, identity in zip(persons, _build_identities(persons), strict=True):
            for patient in person:
                identities |= {(patient.directory_index, record.name): identity for record in patient.records}
    return identities


def _build_identities(persons: Sequence[Sequence[DirectoryPatient]]) -> Iterator[_MergedIdentity]:
    """Give each person a distinct hash under one key. If their issuers do not tell them apart, add the site."""
    issuers = [max(patient.issuer for patient in person) for person in persons]
    issuer_counts = Counter(issuers)
    for index, (person, issuer) in enumerate(zip(persons, issuers, strict=True)):
        birth_date_hash = hash_birth_date("merged directories", person[0].patient_id, f"person {index}")
        if len(persons) == 1 and len({patient.issuer for patient in person} - {""}) <= 1:
            yield _MergedIdentity(birth_date_hash, None)  # an unchanged issuer preserves the patient's pseudonym
        elif issuer and issuer_counts[issuer] == 1:
            yield _MergedIdentity(birth_date_hash, issuer)
        else:
            yield _MergedIdentity(birth_date_hash, f"{issuer} {person[0].site}".strip())


def _apply_identity(record: Record, identity: _MergedIdentity) -> Record:
    header = record.header
    if identity.issuer is not None:
        header = header.model_copy(update={"issuer": identity.issuer})
    return record.model_copy(update={"header": header, "birth_date_hash": identity.birth_date_hash})


def _compute_duplicate_key(record: Record) -> str:
    """DICOM copies whose headers differ get different keys: the repository decides which one corrects the other."""
    header = record.header
    if header.sop_instance_uid:
        return compute_digest(compute_image_id(record), header.model_dump_json())
    return compute_digest(compute_image_id(record), header.patient, header.laterality, header.study_date)


def _convert_to_duplicate(record: Record) -> Record:
    return Record(
        name=record.name,
        image=record.image,
        source=record.source,
        status=Status.SKIPPED,
        reason=Reason.DUPLICATE,
        message="a duplicate of an image in an earlier results directory",
        header=record.header,
        shape=record.shape,
    )


class MergedReadStore(ReadStore):
    """A read-only view of the reads of several results directories. Reads are found by the images' content.

    Args:
        read_stores: The stores of the directories.
    """

    def __init__(self, read_stores: Sequence[ReadStore]) -> None:
        super().__init__(read_stores[0].results_directory)
        self._read_stores = [read_store for read_store in read_stores if read_store]

    def __bool__(self) -> bool:
        return bool(self._read_stores)

    def iter_gradings(self, *, include_unassessable: bool = False) -> Iterator[Grading]:
        for read_store in self._read_stores:
            yield from read_store.iter_gradings(include_unassessable=include_unassessable)

    def get_grading_history(self, key: str, records: Collection[Record]) -> list[Grading]:
        history = [each for read_store in self._read_stores for each in read_store.get_grading_history(key, records)]
        return sorted(history, key=lambda grading: (grading.time, grading.revision))

    def get_corrections(self, record: Record, *, include_undone: bool = False) -> list[MaskCorrection]:
        corrections = [
            correction
            for read_store in self._read_stores
            for correction in read_store.get_corrections(record, include_undone=include_undone)
        ]
        corrections.sort(key=lambda correction: (correction.is_consensus, correction.time))
        latest = {(correction.reader, correction.task): correction for correction in corrections}
        return sorted(latest.values(), key=lambda correction: (correction.is_consensus, correction.time), reverse=True)

    def get_result(self, correction: MaskCorrection, record: Record) -> TaskResult | None:
        results = (read_store.get_result(correction, record) for read_store in self._read_stores)
        return next(filter(None, results), None)

    def list_samples(self) -> list[ReviewSample]:
        samples = [sample for read_store in self._read_stores for sample in read_store.list_samples()]
        return sorted(samples, key=lambda sample: sample.time, reverse=True)
