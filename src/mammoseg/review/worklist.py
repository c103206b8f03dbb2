"""The studies that a review session lists, and the table data that a reader may see of them."""

import zlib
from collections.abc import Sequence

from mammoseg.outputs.report.payload import Json
from mammoseg.outputs.report.study_index import StudyFlag, StudyIndex, StudyIndexRow, dump_inline_json


class Worklist:
    """The rows of the review page's table.

    Args:
        index: All studies of the results directory.
        keys: The studies to read, in order; the same patients' other visits can be opened too. None lists all.
    """

    def __init__(self, index: StudyIndex, keys: Sequence[str] | None) -> None:
        self._index = index
        self._is_subset = keys is not None
        if keys is None:
            self.listed_rows = self._rows = index.rows
        else:
            rows_by_key = {row.key: row for row in index.rows}
            self.listed_rows = [rows_by_key.pop(key) for key in keys if key in rows_by_key]
            patients = {row.patient_index for row in self.listed_rows}
            other_visits = (row for row in rows_by_key.values() if row.patient_index in patients)
            self._rows = self.listed_rows + [
                row._replace(flags=row.flags | StudyFlag.ASIDE.value) for row in other_visits
            ]
        self.listed_keys = {row.key for row in self.listed_rows}

    def to_json(self, reviews: Json, *, blind: bool) -> str:
        """Return the study index for the page.

        Args:
            reviews: The reader's own reviewed values by study key, which replace those of all readers.
            blind: Omit everything but the studies' ids.
        """
        content = self._index.content | {"read": reviews}
        if blind:
            content = {"texts": [""], "read": reviews, "former_keys": content["former_keys"], "others": []}
            rows_json = dump_inline_json([_remove_results(row) for row in self._rows])
        elif self._is_subset:
            content["others"] = []
            rows_json = dump_inline_json(self._rows)
        else:
            rows_json = self._index.rows_json
        return f'{dump_inline_json(content).removesuffix("}")},"rows":{rows_json}}}'

    def get_search_index(self) -> str:
        """Return one line of ids and paths per row."""
        lines = zlib.decompress(self._index.search_index).decode().split("\n")
        lines_by_key = dict(zip((row.key for row in self._index.rows), lines, strict=False))
        return "\n".join(lines_by_key[row.key] for row in self._rows)


def _remove_results(row: StudyIndexRow) -> StudyIndexRow:
    flags = row.flags & StudyFlag.ASIDE.value
    return StudyIndexRow(row.key, row.name, row.date, row.patient_index, row.image_count, flags)
