"""Parsing of view names, laterality and decimal numbers in the free text of headers and tables."""

import math
import re
from typing import NamedTuple

from mammoseg.images.mammogram import Laterality

# Each view's abbreviation, and a pattern for its full name. Longer names precede the names that they contain.
_VIEW_NAME_PATTERNS = {
    "XCCL": r"CRANIO ?CAUDAL EXAGGERATED LATERAL(?:LY)?|EXAGGERATED (?:CRANIO ?CAUDAL|CC) LATERAL(?:LY)?",
    "XCCM": r"CRANIO ?CAUDAL EXAGGERATED MEDIAL(?:LY)?|EXAGGERATED (?:CRANIO ?CAUDAL|CC) MEDIAL(?:LY)?",
    "XCC": r"EXAGGERATED (?:CRANIO ?CAUDAL|CC)|CRANIO ?CAUDAL EXAGGERATED",
    "CC": r"[CK]RANIO ?[CK]AUDALE?",
    "MLO": r"MEDI(?:O|AL) ?LATERAL ?OBLIQUE",
    "LMO": r"LATERO ?MEDIAL ?OBLIQUE",
    "ML": r"MEDI(?:O|AL) ?LATERAL",
    "LM": r"LATERO ?MEDIAL",
    "FB": r"CAUDO ?CRANIAL|FROM BELOW",
    "SIO": r"SUPEROLATERAL TO INFEROMEDIAL OBLIQUE",
    "ISO": r"INFEROMEDIAL TO SUPEROLATERAL OBLIQUE",
}
_VIEWS = "|".join(_VIEW_NAME_PATTERNS)
_SIDES = "LEFT|RIGHT|LT|RT|L|R"
# A view label is a side, an M (magnified) or S (spot) prefix, a view and a suffix, as in RMCC, LSMLO and RCCID.
_VIEW_LABEL = re.compile(rf"(?P<side>{_SIDES})?(?:M|S|MS|SM)?(?P<view>{_VIEWS})(?:ID|R[LMSI]|NP|AC)?")
_SIDE_WORD = re.compile(_SIDES)
_TRANSLATED_SIDE_PATTERNS = {
    "L": "LINKS|GAUCHE|IZQUIERDA|ESQUERDA|SINISTRA",
    "R": "RECHTS|DROITE?|DERECHA|DIREITA|DESTRA",
}
_NOT_A_SIDE = re.compile(r"\w['’]|\b[LR]\d", re.IGNORECASE)  # As in the French "l'image", and the CAD vendor R2.
_BILATERAL = re.compile(r"\b(BILAT\w*|BOTH)\b")

_PROJECTIONS = "(CC|MLO|ML|LM|XCCL|XCCM)"
_MAGNIFIED = re.compile(rf"\b(MAG|MAGN|MAGNIF\w*|SPOTMAG|MAGSPOT|[LR]?(M|MS|SM){_PROJECTIONS})\b")
_SPOT_OR_BIOPSY = re.compile(
    rf"\b(SPOT|CONED?|STEREO\w*|BIOPSY|SCOUT|(PRE|POST) ?(FIRE|BIOPSY|MARKER)|[LR]?S{_PROJECTIONS})\b"
)
_SUPPLEMENTARY_NAME = re.compile(
    r"\b(AXILLARY (TAIL|TISSUE)|CLEOPATRA|CLEAVAGE|VALLEY VIEW|TANGENTIAL|ROLLED|NIPPLE IN PROFILE"
    r"|ANTERIOR COMPRESSION|INFRA ?MAMMARY FOLD)\b"
)
# AT, CV and TAN are also words, so they count only in a label that has nothing but a side and a view besides.
_SUPPLEMENTARY_LABEL = re.compile(
    rf"(({_SIDES}) ?)?((MAMMO\w*|BREAST) )?({_PROJECTIONS} ?)?(AT|CV|TAN|AX|AXILLA|IMF)( ({_SIDES}))?"
    rf"|(({_SIDES}) ?)?{_PROJECTIONS} ?(R[LMSI]|NP|AC)"
)
_IMPLANT_DISPLACED = re.compile(rf"\b(IMPLANT DISPLACED|EKLUND|[LR]?{_PROJECTIONS} ?ID)\b")


class ViewLabel(NamedTuple):
    """The laterality and view that a text names. Each is blank if the text names none, or several."""

    laterality: Laterality
    view: str


def normalize_words(text: str) -> str:
    """Return the letters in upper case, with one space between words: `10cm_spot` becomes `CM SPOT`.

    Args:
        text: Any text.
    """
    return " ".join(re.findall("[A-Z]+", text.upper()))


def normalize_view(text: str) -> str:
    """Return `CC` or `MLO` for any spelling of them, such as `R-MLO` or `cranio-caudal`, or else `text` in upper case.

    Args:
        text: A view's name.
    """
    letters = normalize_words(text).replace(" ", "")
    for view in ("CC", "MLO"):
        if re.fullmatch(f"(L|R|LEFT|RIGHT)?({view}|{_VIEW_NAME_PATTERNS[view]})", letters):
            return view
    return text.upper()


def parse_view_label(description: str) -> ViewLabel:
    """Extract the laterality and view from free text, such as `RCC`, `LEFT MLO` or `R MAMMOGRAPHY, MLO`.

    Args:
        description: A view position, or the description of a series, protocol or processing.
    """
    words = normalize_words(_NOT_A_SIDE.sub(" ", description))
    for abbreviation, name_pattern in (_VIEW_NAME_PATTERNS | _TRANSLATED_SIDE_PATTERNS).items():
        words = re.sub(rf"\b(?:{name_pattern})\b", abbreviation, words)
    words = re.sub(r"\b(CC|MLO)([LR])\b", r"\2 \1", words)  # The side may be a suffix, as in MLOR.
    sides: set[str] = set()
    views: set[str] = set()
    for word in words.split():
        if _SIDE_WORD.fullmatch(word):
            sides.add(word[0])
        elif label := _VIEW_LABEL.fullmatch(word):
            views.add(label["view"])
            if label["side"]:
                sides.add(label["side"][0])
    laterality: Laterality = ""
    if len(sides) == 1 and not _BILATERAL.search(words):
        laterality = "L" if "L" in sides else "R"
    return ViewLabel(laterality, views.pop() if len(views) == 1 else "")


def is_magnified_view(description: str) -> bool:
    """Return whether a text names a magnified view.

    Args:
        description: The name of a view, series or paddle.
    """
    return bool(_MAGNIFIED.search(normalize_words(description)))


def is_special_view(description: str) -> bool:
    """Return whether a text names a supplementary view: magnified, spot, biopsy, axillary tail, cleavage and so on.

    Args:
        description: The name of a view, series or paddle.
    """
    words = normalize_words(description)
    return bool(
        _MAGNIFIED.search(words)
        or _SPOT_OR_BIOPSY.search(words)
        or _SUPPLEMENTARY_NAME.search(words)
        or _SUPPLEMENTARY_LABEL.fullmatch(words)
    )


def is_implant_displaced_view(description: str) -> bool:
    """Return whether a text names an implant-displaced (Eklund) view.

    Args:
        description: The name of a view, series or paddle.
    """
    return bool(_IMPLANT_DISPLACED.search(normalize_words(description)))


def parse_decimals(text: str) -> list[float]:
    r"""Return the numbers in `0.07\0.07`, `0,07\0,07` or `[0.07, 0.07]`, or an empty list if any part is invalid.

    Args:
        text: A list of numbers. A comma is the decimal separator only if there is no point.
    """
    text = text.replace(",", " ") if "." in text else text.replace(", ", " ").replace(",", ".")
    try:
        numbers = [float(part) for part in re.findall(r"[^\s\0\\/;x×()\[\]'\"]+", text)]
    except ValueError:
        return []
    return numbers if all(map(math.isfinite, numbers)) else []
