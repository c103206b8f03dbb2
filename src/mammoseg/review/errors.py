"""The error for a request that names a study or image which the results do not have."""

from mammoseg.core.errors import MammosegError
from mammoseg.results.record import Record
from mammoseg.studies.study import Study


class NotFoundError(MammosegError):
    """No such study or image."""


def find_record(study: Study, name: str) -> Record:
    """Return one of a study's analysed images, or raise `NotFoundError`.

    Args:
        study: The study.
        name: The image's `Record.name`.
    """
    for record in study.records:
        if record.name == name:
            return record
    raise NotFoundError(f"the study has no image {name!r}; reload the page")
