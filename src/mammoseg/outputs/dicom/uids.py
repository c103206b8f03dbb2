"""UIDs that derive from content. Archives store them, so the derivation must never change."""

import uuid

from pydicom import uid

_NAMESPACE = uuid.UUID("6f0f3f0e-6a53-4c0b-9d0e-5a1b7c2d9e41")


def derive_uid(*parts: str | int) -> uid.UID:
    """Return the UID of `parts`. Equal parts give equal UIDs, so an object that is built twice is one instance.

    Args:
        parts: Text or integers, whose order matters.
    """
    name = ascii([str(part) for part in parts])
    return uid.UID(f"2.25.{uuid.uuid5(_NAMESPACE, name).int}")
