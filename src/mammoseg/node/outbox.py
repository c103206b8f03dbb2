"""Keeping the archive in step with the results: queueing new objects, and withdrawing those of invalid images."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

import pydicom

from mammoseg.analysis.publish import write_dicom_reports
from mammoseg.core.filesystem import compute_digest
from mammoseg.node.config import DeliveryConfig
from mammoseg.node.delivery_queue import DeliveryQueue, OutgoingObject
from mammoseg.outputs.dicom.common import (
    REJECTION_NOTE,
    REPORT,
    InstanceReference,
    ObjectKind,
    assign_instance_uid,
    get_object_kind,
    save_dataset,
)
from mammoseg.outputs.dicom.rejection_note import PATIENT_SAFETY_REASON, QUALITY_REASON, build_rejection_note
from mammoseg.outputs.dicom.structured_report import get_report_filename
from mammoseg.outputs.dicom.uids import derive_uid
from mammoseg.outputs.masks import is_nonempty_file
from mammoseg.results.reason import Reason
from mammoseg.results.record import DicomFiles, Record
from mammoseg.results.store import RecordStore
from mammoseg.studies.repository import StudyRepository
from mammoseg.tasks.findings import Code

log = logging.getLogger("mammoseg.node")

_WITHDRAWAL_DESCRIPTIONS = {
    Reason.CORRECTED: "The source image was corrected.",
    Reason.REJECTED: "The source image was rejected.",
}
_SUPERSEDED_DESCRIPTION = "A newer result replaces this one."


class Outbox:
    """Decides what the destination is to have. `Sender` transmits it.

    Args:
        config: The destination and the kinds of object to send.
        store: The writable record store.
        queue: The destination's delivery queue.
    """

    def __init__(self, config: DeliveryConfig, store: RecordStore, queue: DeliveryQueue) -> None:
        self._config = config
        self._store = store
        self._queue = queue
        self._results_directory = store.results_directory

    def synchronize_group(self, group_key: str) -> None:
        """Update the reports of one group of records, queue its objects, and withdraw those that no longer hold.

        Args:
            group_key: A value of `Record.group_key`.
        """
        owner = compute_digest(group_key)
        current_objects = list(self._update_objects(group_key, owner))
        uids_to_send = {
            outgoing.sop_instance_uid
            for outgoing in current_objects
            if get_object_kind(outgoing.path) in self._config.object_kinds
        }
        self._queue.set_current_objects(owner, current_objects, uids_to_send)
        self._withdraw_invalid(group_key, owner)
        if self._config.withdraw_superseded:
            self._withdraw_superseded(owner, current_objects)

    def _update_objects(self, group_key: str, owner: str) -> Iterator[OutgoingObject]:
        """Yield the group's current objects. Image objects get their final UIDs first, because reports cite them."""
        studies = StudyRepository(self._store).get_group_studies(group_key)
        for study in studies:
            for record in study.records:
                yield from self._update_image_objects(record.name)
        paths = write_dicom_reports(self._store, [group_key])
        for study in studies:
            source_names = tuple(record.name for record in study.records)
            for path in paths:
                if path.name == get_report_filename(study):
                    self._reissue_report_if_retired(path, owner)
                    yield self._read_outgoing_object(path, source_names)

    def _update_image_objects(self, record_name: str) -> Iterator[OutgoingObject]:
        record = self._store.get_by_name(record_name)
        if not record or not record.dicom:
            return
        files = DicomFiles(
            segmentation=self._reissue_image_object_if_retired(record.dicom.segmentation),
            capture=self._reissue_image_object_if_retired(record.dicom.capture),
        )
        if files != record.dicom:
            record = self._store.save_record(record.model_copy(update={"dicom": files}))
        for path in self._list_existing_paths(record):
            yield self._read_outgoing_object(self._results_directory / path, (record.name,))

    def _list_existing_paths(self, record: Record) -> list[str]:
        paths = (record.dicom.segmentation, record.dicom.capture) if record.dicom else ()
        return [path for path in paths if path and is_nonempty_file(self._results_directory / path)]

    def _read_outgoing_object(self, path: Path, source_names: tuple[str, ...] = ()) -> OutgoingObject:
        header = pydicom.dcmread(path, specific_tags=["SOPInstanceUID", "SeriesInstanceUID", "AccessionNumber"])
        return OutgoingObject(
            sop_instance_uid=header.SOPInstanceUID,
            path=path.relative_to(self._results_directory).as_posix(),
            series_uid=header.SeriesInstanceUID,
            accession=header.AccessionNumber,
            source_names=source_names,
        )

    # UIDs derive from content, so a result that is valid again has the UID of an instance that the archive has
    # rejected, or that it holds behind a newer one. Such a result is reissued under a new UID.

    def _find_usable_uid(self, sop_instance_uid: str) -> str:
        while self._queue.is_uid_retired(sop_instance_uid):
            sop_instance_uid = derive_uid("reissue", sop_instance_uid)
        return sop_instance_uid

    def _reissue_image_object_if_retired(self, relative_path: str) -> str:
        path = self._results_directory / relative_path
        if not relative_path or not is_nonempty_file(path):
            return relative_path
        old_uid = self._read_outgoing_object(path).sop_instance_uid
        new_uid = self._find_usable_uid(old_uid)
        if new_uid == old_uid:
            return relative_path
        new_path = relative_path.replace(old_uid, new_uid)
        if not is_nonempty_file(self._results_directory / new_path):
            dataset = pydicom.dcmread(path)
            assign_instance_uid(dataset, new_uid)
            save_dataset(dataset, self._results_directory / new_path)
        return new_path

    def _reissue_report_if_retired(self, path: Path, owner: str) -> None:
        outgoing = self._read_outgoing_object(path)
        new_uid = self._find_usable_uid(outgoing.sop_instance_uid)
        if new_uid != outgoing.sop_instance_uid:
            report = pydicom.dcmread(path)
            report.InstanceNumber = max(report.InstanceNumber, self._queue.count_versions(owner, outgoing.path) + 1)
            assign_instance_uid(report, new_uid)
            save_dataset(report, path)

    # Withdrawal.

    def _withdraw_invalid(self, group_key: str, owner: str) -> None:
        for resolved in StudyRepository(self._store).get_group_records(group_key):
            if resolved.reason is None or resolved.reason not in _WITHDRAWAL_DESCRIPTIONS:
                continue
            record = self._store.get_by_name(resolved.name)
            if not record or not record.dicom:
                continue
            retired = self._queue.list_retired_objects(owner)
            derived = [outgoing for outgoing in retired if _is_derived_from(outgoing, record.name, record.dicom)]
            header_path = next(iter(self._list_existing_paths(record)), None)
            self._withdraw_objects(
                derived, header_path, PATIENT_SAFETY_REASON, _WITHDRAWAL_DESCRIPTIONS[resolved.reason]
            )

    def _withdraw_superseded(self, owner: str, current_objects: Sequence[OutgoingObject]) -> None:
        """Withdraw each retired object that has a successor. One whose file was merely deleted has none."""
        for current in current_objects:
            predecessors = [
                retired
                for retired in self._queue.list_retired_objects(owner)
                if _get_study_and_kind(retired) == _get_study_and_kind(current)
                and (not retired.source_names or set(retired.source_names) & set(current.source_names))
            ]
            self._withdraw_objects(predecessors, current.path, QUALITY_REASON, _SUPERSEDED_DESCRIPTION)

    def _withdraw_objects(
        self, objects: Sequence[OutgoingObject], header_path: str | None, reason: Code, description: str
    ) -> None:
        """Queue a rejection note in each study of `objects`. `header_path` is an object of the same patient."""
        objects_by_study = defaultdict(list)
        for outgoing in objects:
            objects_by_study[_get_reference(outgoing).study_uid].append(outgoing)
        for study_objects in objects_by_study.values():
            note = self._write_note(study_objects, header_path, reason, description) if header_path else None
            self._queue.withdraw_objects(study_objects, note)
            action = "a rejection note is queued" if note else f"delete it in {self._queue.destination}"
            for outgoing in study_objects:
                log.warning(
                    "%s is withdrawn (accession %s); %s. %s",
                    *(outgoing.path, outgoing.accession or "unknown", action, description),
                )

    def _write_note(
        self, objects: Sequence[OutgoingObject], header_path: str, reason: Code, description: str
    ) -> OutgoingObject:
        references = [_get_reference(outgoing) for outgoing in objects]
        header = pydicom.dcmread(self._results_directory / header_path, stop_before_pixels=True)
        header.StudyInstanceUID = references[0].study_uid
        note = build_rejection_note(header, references, reason, description)
        path = (self._results_directory / objects[0].path).with_name(
            REJECTION_NOTE.format_filename(note.SOPInstanceUID)
        )
        save_dataset(note, path)
        return self._read_outgoing_object(path)


def _is_derived_from(outgoing: OutgoingObject, record_name: str, files: DicomFiles) -> bool:
    if outgoing.source_names:
        return record_name in outgoing.source_names
    # Version 0.4 did not store the sources. Any of its retired reports of that study may include the image.
    if get_object_kind(outgoing.path) == REPORT:
        return PurePosixPath(outgoing.path).parent == PurePosixPath(files.capture).parent
    return outgoing.path in (files.segmentation, files.capture)


def _get_study_and_kind(outgoing: OutgoingObject) -> tuple[str, ObjectKind]:
    return PurePosixPath(outgoing.path).parent.name, get_object_kind(outgoing.path)


def _get_reference(outgoing: OutgoingObject) -> InstanceReference:
    """Return the UIDs of a sent object. Its file may be gone, or may hold a newer version."""
    path = PurePosixPath(outgoing.path)
    study_uid, kind = _get_study_and_kind(outgoing)
    series_uid = outgoing.series_uid or _derive_released_series_uid(kind, path, outgoing.sop_instance_uid)
    return InstanceReference(study_uid, series_uid, kind.sop_class_uid, outgoing.sop_instance_uid)


def _derive_released_series_uid(kind: ObjectKind, path: PurePosixPath, sop_instance_uid: str) -> str:
    """Return the series in which version 0.4 put an object."""
    if kind == REPORT:
        return derive_uid("report series", path.parent.name, path.name)
    return derive_uid("series", sop_instance_uid)
