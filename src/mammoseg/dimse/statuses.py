"""DIMSE status codes (PS3.7 annex C)."""

from pydicom import Dataset

SUCCESS = 0x0000
NOT_AUTHORIZED = 0x0124
OUT_OF_RESOURCES = 0xA700
CANNOT_UNDERSTAND = 0xC000
CANCELLED = 0xFE00
PENDING = (0xFF00, 0xFF01)


def is_out_of_resources(status: int) -> bool:
    """Return whether `status` says that the same request may succeed later.

    Args:
        status: A DIMSE status code.
    """
    return status >> 8 == OUT_OF_RESOURCES >> 8 or status == 0x0213


def make_failure_response(status: int, comment: str) -> Dataset:
    """Return the response of a C-STORE handler with a failure `status` and an Error Comment.

    Args:
        status: A DIMSE status code.
        comment: The reason, which is truncated to 64 ASCII characters.
    """
    response = Dataset()
    response.Status = status
    response.ErrorComment = comment.encode("ascii", "replace").decode()[:64]
    return response
