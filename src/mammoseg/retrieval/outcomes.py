"""The outcome of each requested id: the table for the user, and the journal from which a stopped run resumes."""

from collections.abc import Iterable
from contextlib import suppress
from enum import StrEnum
from pathlib import Path

from pydantic import ValidationError

from mammoseg.core.filesystem import restrict_to_owner, write_csv
from mammoseg.core.output_directory import OutputDirectory
from mammoseg.core.schema import Schema

OUTCOMES_FILENAME = "retrieval.csv"
JOURNAL_FILENAME = ".retrieval-journal"


class RetrievalStatus(StrEnum):
    FETCHED = "fetched"
    NOT_FOUND = "not found"
    FAILED = "failed"


class Outcome(Schema):
    """What became of one requested id or, without a table of ids, of one study."""

    id: str
    status: RetrievalStatus
    study_uids: tuple[str, ...] = ()  # of the studies in `images/`
    file_count: int = 0
    excluded_count: int = 0
    message: str = ""


def write_outcomes(output_directory: OutputDirectory, outcomes: Iterable[Outcome]) -> None:
    """Write `retrieval.csv`, with one row for each of `outcomes`.

    Args:
        output_directory: The locked output directory.
        outcomes: The outcomes, in the order of the rows.
    """
    rows = (
        {
            "id": outcome.id,
            "status": outcome.status.value,
            "studies": len(outcome.study_uids),
            "files": outcome.file_count,
            "left_in_archive": outcome.excluded_count,
            "message": outcome.message,
        }
        for outcome in outcomes
    )
    with output_directory.replace_file(OUTCOMES_FILENAME) as temporary_path:
        write_csv(temporary_path, ["id", "status", "studies", "files", "left_in_archive", "message"], rows)
        restrict_to_owner(temporary_path)


class Journal:
    """The outcomes of an unfinished run, one line each, so that resuming it does not repeat their queries.

    Args:
        path: The journal's file.
        request_digest: Identifies the archive and the selection. A journal with another digest is discarded.
    """

    def __init__(self, path: Path, request_digest: str) -> None:
        self._path = path
        self._outcomes: dict[str, Outcome] = {}
        lines = path.read_bytes().splitlines() if path.exists() else []
        if lines[:1] == [request_digest.encode()]:
            for line in lines[1:]:
                with suppress(ValidationError):  # a line that a kill has cut short
                    outcome = Outcome.model_validate_json(line)
                    self._outcomes[outcome.id] = outcome
        else:
            path.write_text(request_digest, encoding="utf-8")
            restrict_to_owner(path)

    def get_outcome(self, requested_id: str) -> Outcome | None:
        """Return the outcome that the stopped run recorded for `requested_id`.

        Args:
            requested_id: An id of the table, or a Study Instance UID.
        """
        return self._outcomes.get(requested_id)

    def append(self, outcome: Outcome) -> None:
        """Record `outcome`.

        Args:
            outcome: The outcome of a finished id.
        """
        with self._path.open("a", encoding="utf-8") as file:
            file.write(f"\n{outcome.model_dump_json()}")

    def delete(self) -> None:
        """End the run. The next one queries every id again, and so finds new studies."""
        self._path.unlink()
