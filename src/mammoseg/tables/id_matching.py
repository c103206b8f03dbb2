"""Matching of the ids in a user's table to the ids in the results. An ambiguous id matches nothing."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

NOT_FOUND = "no such id is in the results"


class Identifier(NamedTuple):
    """An id with the authority that issued it, if that is known."""

    text: str
    issuer: str = ""


@dataclass(frozen=True)
class IdMatch[K: Hashable]:
    """The key that an id denotes, or the reason why it has none."""

    key: K | None = None
    error_message: str = ""
    candidates: tuple[K, ...] = ()  # every key that an ambiguous id could denote


def match_ids[K: Hashable](
    table_ids: Iterable[Identifier], known_ids: Iterable[tuple[Identifier, K]]
) -> dict[Identifier, IdMatch[K]]:
    """Match a table's ids to known ids. Case, spaces, a trailing `.0` and leading zeros may differ if one key fits.

    Args:
        table_ids: All the ids of the table. A table that has both 007 and 7 preserves zeros, so its 7 is not 007.
        known_ids: Each id of the results with its key, such as `Study.patient_key`.
    """
    known_by_match_key: dict[str, dict[tuple[Identifier, K], None]] = defaultdict(dict)
    for known_id, key in known_ids:
        known_by_match_key[get_id_match_key(known_id.text)][known_id, key] = None
    table_ids = list(table_ids)
    table_ids_by_match_key: dict[str, set[Identifier]] = defaultdict(set)
    for table_id in table_ids:
        table_ids_by_match_key[get_id_match_key(table_id.text)].add(table_id)
    matches = {}
    for table_id in table_ids:
        match_key = get_id_match_key(table_id.text)
        similar_known_ids = list(known_by_match_key.get(match_key, ()))
        matches[table_id] = _match_id(table_id, similar_known_ids, table_ids_by_match_key[match_key])
    return matches


def get_id_match_key(text: str) -> str:
    """Return a key that is equal for all ids that could match each other.

    Args:
        text: An id. Leading zeros are dropped only from a number, as a spreadsheet does.
    """
    text = _normalize_id(text)
    return text.lstrip("0") if text.isdecimal() else text


def _match_id[K: Hashable](
    table_id: Identifier, known_ids: list[tuple[Identifier, K]], similar_table_ids: set[Identifier]
) -> IdMatch[K]:
    spelling = _normalize_id(table_id.text)
    if not known_ids or not spelling:
        return IdMatch(error_message=NOT_FOUND)
    known_ids = _filter_by_issuer(table_id, known_ids, similar_table_ids)
    if not known_ids:
        return IdMatch(error_message="the results do not have this id under this issuer")

    table_spellings = {_normalize_id(other.text) for other in similar_table_ids}
    same_spelling = [(known, key) for known, key in known_ids if _normalize_id(known.text) == spelling]
    # An id with other leading zeros is no candidate if the table has its own row for it.
    other_zeros = [(known, key) for known, key in known_ids if _normalize_id(known.text) not in table_spellings]
    if same_spelling:
        identical = [(known, key) for known, key in same_spelling if known.text == table_id.text]
        candidates = identical or same_spelling
        if not spelling.startswith("0"):  # a spreadsheet may have dropped its zeros
            candidates = candidates + other_zeros
    elif other_zeros and len(table_spellings) == 1:
        candidates = other_zeros
    else:
        return IdMatch(error_message="the results have it only with other leading zeros, and so does another row")

    keys = tuple(dict.fromkeys(key for _, key in candidates))
    if len(keys) == 1:
        return IdMatch(keys[0])
    return IdMatch(error_message=_describe_ambiguity([known for known, _ in candidates]), candidates=keys)


def _filter_by_issuer[K: Hashable](
    table_id: Identifier, known_ids: list[tuple[Identifier, K]], similar_table_ids: set[Identifier]
) -> list[tuple[Identifier, K]]:
    issuer = _normalize_id(table_id.issuer)
    if not issuer:
        return known_ids
    if same_issuer := [(known, key) for known, key in known_ids if _normalize_id(known.issuer) == issuer]:
        return same_issuer
    # A known id without an issuer matches, unless the table has the id under another issuer too.
    if any(_normalize_id(other.issuer) not in ("", issuer) for other in similar_table_ids):
        return []
    return [(known, key) for known, key in known_ids if not known.issuer]


def _describe_ambiguity(candidates: list[Identifier]) -> str:
    spellings = sorted({candidate.text for candidate in candidates})
    if len(spellings) > 1:
        return f"it could be {' or '.join(spellings)}; format the column as text and enter the whole id"
    issuers = sorted({candidate.issuer or "none" for candidate in candidates})
    if len(issuers) > 1:
        return f"this id has the issuers {' and '.join(issuers)}; add a column named issuer"
    return "this id denotes more than one in the results"


def _normalize_id(text: str) -> str:
    """Remove case, spaces, the apostrophe that marks a cell as text, and the decimals of a number such as 123.0."""
    text = "".join(unicodedata.normalize("NFKC", text).casefold().split()).removeprefix("'")
    return re.sub(r"^(\d+)[.,]0{1,2}$", r"\1", text)
