"""Matching of ids: spelling differences are tolerated, and ambiguous ids match nothing."""

import pytest

from mammoseg.tables.id_matching import Identifier, match_ids


def match_texts(table_texts, known_texts):
    """Return each table id's key or error message. Ids are written as `text@issuer`, and a known one is its own key."""
    table_ids = [Identifier(*text.split("@")) for text in table_texts]
    known_ids = [(Identifier(*text.split("@")), text) for text in known_texts]
    return [match.key or match.error_message for match in match_ids(table_ids, known_ids).values()]


@pytest.mark.parametrize(
    ("table_id", "known_id"),
    [
        ("123", "000123"),
        ("123.0", "000123"),
        ("123,00", "123"),
        ("000123", "123"),
        ("ab 12", "AB12"),
        ("'007", "007"),
        ("\uff11\uff12", "012"),
        ("7@north", "007@North"),
        ("7@North", "7"),
    ],
)
def test_id_matches_despite_spreadsheet_formatting(table_id, known_id):
    assert match_texts([table_id], [known_id, "1230", "A0123"]) == [known_id]


def test_only_leading_zeros_of_numbers_are_ignored():
    assert set(match_texts(["A7", "7A", "12.5", ""], ["A07", "07A", "12", "0"])) == {"no such id is in the results"}


def test_ambiguous_id_matches_nothing():
    assert "could be 007 or 7" in match_texts(["7"], ["007", "7"])[0]
    assert "could be AB or ab" in match_texts(["Ab"], ["AB", "ab"])[0]
    assert "issuers North and South" in match_texts(["7"], ["7@North", "7@South"])[0]
    assert match_ids([Identifier("7")], [(Identifier("7"), "first"), (Identifier("7"), "second")])[
        Identifier("7")
    ].candidates == ("first", "second")


def test_other_rows_can_resolve_an_ambiguity():
    assert match_texts(["007", "7"], ["007", "7"]) == ["007", "7"]
    assert match_texts(["007"], ["007", "7"]) == ["007"]
    assert match_texts(["ab"], ["AB", "ab"]) == ["ab"]
    assert match_texts(["7@South"], ["7@North", "7@South"]) == ["7@South"]


def test_two_table_ids_never_match_one_patient():
    assert match_texts(["007", "7"], ["007"])[1].startswith("the results have it only with other leading zeros")
    assert "7" not in match_texts(["007", "07"], ["7"])
    assert "7" not in match_texts(["7@North", "7@South"], ["7"])
    assert match_texts(["7@South"], ["7@North"]) == ["the results do not have this id under this issuer"]
