"""Recomputing birth date hashes after the key has changed, as in a copy of the results that lacks the key file."""

from mammoseg.images.io.read import read_file_identity
from mammoseg.results.birth_date_hash import compute_key_id, hash_birth_date
from mammoseg.results.store import RecordStore


def rehash_birth_dates(store: RecordStore, key: str, *, start: int) -> None:
    """Hash the birth dates of a patient id's earlier images with the current key, so that they can be compared.

    A record whose file is unavailable retains its old hash, and is then not joined to the patient's new studies.

    Args:
        store: A writable store.
        key: The current key.
        start: The first position of this run's records. Only their patient ids are examined.
    """
    for record in store.find_with_other_hash_key(compute_key_id(key), start=start):
        identity = read_file_identity(record.path)
        is_same_instance = identity.header.sop_instance_uid == record.header.sop_instance_uid
        if identity.birth_date and is_same_instance and identity.header.patient in record.file_identity:
            birth_date_hash = hash_birth_date(key, record.header.patient, identity.birth_date)
            store.save_record(record.model_copy(update={"birth_date_hash": birth_date_hash}))
