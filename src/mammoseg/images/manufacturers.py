"""Normalization of the names of mammography system manufacturers, which headers spell in many ways."""

import re
from functools import lru_cache

from mammoseg.images.view_names import normalize_words

OTHER_MANUFACTURER = "other"
_PATTERN_BY_NAME = {
    "Hologic": "HOLOGIC|LORAD",
    "GE": "GE|GEMS|GEHC|GENERAL ELECTRIC",
    "Siemens": "SIEMENS",
    "Fujifilm": "FUJI|FUJIFILM",
    "Philips": "PHILIPS",
    "Sectra": "SECTRA",
    "Planmed": "PLANMED",
    "IMS Giotto": "IMS|GIOTTO",
    "Konica Minolta": "KONICA",
    "Agfa": "AGFA",
    "Carestream": "CARESTREAM|KODAK",
    "Canon": "CANON|TOSHIBA",
    "Metaltronica": "METALTRONICA",
    "United Imaging": "UIH|UNITED IMAGING",
}
MANUFACTURER_NAMES = (*_PATTERN_BY_NAME, OTHER_MANUFACTURER)


@lru_cache(maxsize=256)
def normalize_manufacturer(manufacturer: str) -> str:
    """Return one of `MANUFACTURER_NAMES`, or blank for a blank value. The header's own text is never returned.

    Args:
        manufacturer: The header's Manufacturer.
    """
    if not manufacturer:
        return ""
    words = normalize_words(manufacturer)
    for name, pattern in _PATTERN_BY_NAME.items():
        if re.search(rf"\b({pattern})\b", words):
            return name
    return OTHER_MANUFACTURER
