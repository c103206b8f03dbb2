"""Comparing birth dates without storing them.

An unkeyed digest of a date can be reversed by trying every date. So a record holds an HMAC under a random key, which
is stored in one owner-only file and in no record, table or page.
"""

import hmac
import secrets
from pathlib import Path

from mammoseg.core.filesystem import create_private_file, write_atomically

_KEY_FILENAME = ".birth-key"


def read_hash_key(records_directory: Path) -> str | None:
    """Return the stored key, or None if it is missing, empty or not readable by this user.

    Args:
        records_directory: The `records` directory of a results directory.
    """
    try:
        return (records_directory / _KEY_FILENAME).read_text() or None
    except (FileNotFoundError, PermissionError):
        return None


def load_hash_key(records_directory: Path) -> str:
    """Return the stored key, creating it on first use. If another user owns it, return a temporary key.

    Args:
        records_directory: The `records` directory of a results directory.
    """
    if stored_key := read_hash_key(records_directory):
        return stored_key
    new_key = secrets.token_hex(16)
    path = records_directory / _KEY_FILENAME
    if not path.exists() or path.stat().st_size == 0:
        with write_atomically(path) as temporary_path:
            create_private_file(temporary_path)
            temporary_path.write_text(new_key)
    return new_key


def hash_birth_date(key: str, patient: str, birth_date: str) -> str:
    """Return "KEY_ID:HMAC", or "" without a birth date. Patient keys depend on its exact value.

    Args:
        key: The results directory's key.
        patient: The patient id. It is part of the message, so that equal dates do not link two ids.
        birth_date: YYYY-MM-DD, or blank.
    """
    if not birth_date:
        return ""
    message = f"{patient} {birth_date}"
    return f"{compute_key_id(key)}:{_compute_hmac(key, message)[:8]}"


def compute_key_id(key: str) -> str:
    """Return the public id of a key.

    Args:
        key: The results directory's key.
    """
    return _compute_hmac(key, "name")[:4]


def get_key_id(birth_date_hash: str) -> str:
    """Return the id of the key that a hash was computed with. Hashes under different keys cannot be compared.

    Args:
        birth_date_hash: A result of `hash_birth_date`.
    """
    return birth_date_hash.partition(":")[0]


def _compute_hmac(key: str, message: str) -> str:
    return hmac.new(key.encode(), message.encode(errors="replace"), "sha256").hexdigest()
