"""Records from a file's header and manifest row alone, so that an input without results still joins its study."""

from pathlib import Path

from mammoseg.images.io.read import read_file_identity
from mammoseg.images.mammogram import Header
from mammoseg.results.birth_date_hash import hash_birth_date
from mammoseg.results.reason import Reason
from mammoseg.results.record import Record, Status, UserOverrides


def identify_input(path: Path, user_overrides: UserOverrides, hash_key: str | None, reason: Reason) -> Record:
    """Return an error record with all the ids that can be read. This never raises, and decodes no pixels.

    Args:
        path: The input file, which may be damaged or missing.
        user_overrides: Manifest values, which override the header.
        hash_key: The key for the birth date's hash. With None, the hash is blank.
        reason: The record's reason. Its description becomes the message.
    """
    identity = read_file_identity(path)
    file_header = identity.header
    header_overrides = dict(user_overrides.header)
    if header_overrides.get("patient", file_header.patient) != file_header.patient:
        header_overrides.setdefault("issuer", "")  # the file's issuer did not issue the manifest's id
    header = file_header.model_copy(update=header_overrides)
    record = Record(
        image="",
        user_overrides=user_overrides,
        status=Status.ERROR,
        reason=reason,
        warnings=_describe_contradictions(header, file_header),
        header=header,
        file_identity=(file_header.issuer, file_header.patient, file_header.laterality),
        birth_date_hash=hash_birth_date(hash_key, header.patient, identity.birth_date) if hash_key else "",
        is_breast_view=identity.may_be_breast_view,
        rejected_instance_uids=identity.rejection_note.sop_instance_uids if identity.rejection_note else (),
    ).with_path(path)
    return record.model_copy(update={"message": f"{record.image}: {reason.description}"})


def _describe_contradictions(header: Header, file_header: Header) -> tuple[str, ...]:
    warnings = []
    for field in ("laterality", "view"):
        manifest_value, file_value = getattr(header, field), getattr(file_header, field)
        if file_value and manifest_value != file_value:
            warnings.append(f"the manifest gives the {field} as {manifest_value}, but the header says {file_value}")
    return tuple(warnings)
