"""Reading the record files for an index rebuild, without silently losing a view whose record is damaged or missing.

A lost record becomes an error record, so that its study is incomplete until the image is analysed again. Its ids come
from its row in images.csv, or else from what is left of its JSON file. With neither, it is unattributed.
"""

import csv
import logging
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from mammoseg.core.filesystem import unescape_csv_text
from mammoseg.images.mammogram import Header
from mammoseg.results.identification import identify_input
from mammoseg.results.migration import NewerFormatError, read_record
from mammoseg.results.reason import Reason
from mammoseg.results.record import UNKNOWN_SIGNATURE, Record, Status, UserOverrides, derive_record_name

log = logging.getLogger("mammoseg.results")

_IMAGES_TABLE = "images.csv"
_ID_FIELDS = ("patient", "issuer", "study", "study_date", "accession", "sop_instance_uid", "laterality", "view")


def iter_stored_records(records_directory: Path) -> Iterator[Record]:
    """Yield the record of each readable file, followed by an error record for each lost one.

    Args:
        records_directory: The `records` directory of a results directory.
    """
    results_directory = records_directory.parent
    stored_images = set()
    damaged_paths = []
    for path in sorted(records_directory.glob("[!.]*.json")):
        try:
            record = read_record(path, results_directory)
        except NewerFormatError:
            raise
        except (ValueError, KeyError, TypeError):
            damaged_paths.append(path)
            continue
        stored_images.add(record.image)
        yield record

    lost_by_image = {record.image: record for record in _iter_lost_rows(results_directory, stored_images)}
    image_by_default_name = {derive_record_name(image): image for image in lost_by_image}
    for path in damaged_paths:
        salvaged = _salvage_record(path)
        image = salvaged.image if salvaged else image_by_default_name.get(path.stem, str(path.absolute()))
        record = lost_by_image.get(image) or salvaged or _make_lost_record(image, {}, UserOverrides())
        user_overrides = salvaged.user_overrides if salvaged else record.user_overrides
        lost_by_image[image] = record.model_copy(update={"name": path.stem, "user_overrides": user_overrides})

    lost_count = sum(record.reason == Reason.RECORD_LOST for record in lost_by_image.values())
    if lost_count:
        log.warning(
            "%s: %d records are damaged or missing. Their studies are incomplete until the images are analysed again.",
            records_directory,
            lost_count,
        )
    yield from lost_by_image.values()


def _iter_lost_rows(results_directory: Path, stored_images: set[str]) -> Iterator[Record]:
    """Yield a record for each analysed or failed input in images.csv that has no readable record file."""
    path = results_directory / _IMAGES_TABLE
    with suppress(FileNotFoundError, csv.Error), path.open(newline="", encoding="utf-8-sig", errors="replace") as file:
        for row in csv.DictReader(file, restval=""):
            image = row.get("image")
            if not image or image in stored_images or row.get("status") not in (Status.OK, Status.ERROR):
                continue
            ids = {field: unescape_csv_text(row[field]) for field in _ID_FIELDS if row.get(field)}
            record = _make_lost_record(image, ids, _infer_user_overrides(row, ids))
            if row["status"] == Status.ERROR:  # format 2 wrote no file for an unreadable input without ids
                record = record.model_copy(update={"reason": Reason.UNREADABLE, "message": row.get("message", "")})
            yield record


def _infer_user_overrides(row: dict[str, str], ids: dict[str, str]) -> UserOverrides:
    """Return the manifest values that a row reveals, so that a new analysis without the manifest retains them."""
    has_dicom_header = "sop_instance_uid" in ids or row["status"] == Status.ERROR
    with suppress(ValueError, KeyError):
        Header.model_validate(ids)
        spacing_mm = float(row["pixel_spacing_mm"]) if row["spacing_source"] == "manifest" else None
        return UserOverrides(header={} if has_dicom_header else ids, spacing_mm=spacing_mm)
    return UserOverrides()


def _salvage_record(path: Path) -> Record | None:
    """Return an error record with the ids in the intact start of a damaged file, or None if it names no input."""
    intact_bytes = path.read_bytes().partition(b"\0")[0]
    with suppress(ValueError, KeyError, TypeError, AttributeError):
        content = from_json(intact_bytes, allow_partial=True)
        ids = {field: value for field, value in content.get("header", {}).items() if field in _ID_FIELDS}
        return _make_lost_record(content["image"], ids, UserOverrides.model_validate(content.get("given", {})))
    return None


def _make_lost_record(image: str, ids: dict[str, Any], user_overrides: UserOverrides) -> Record:
    """Return an error record with the ids of the input file, if it is readable, overridden by the stored `ids`."""
    record = identify_input(Path(image), user_overrides, None, Reason.RECORD_LOST)
    with suppress(ValueError):
        Header.model_validate(ids)
        record = record.with_header(**ids)
    return record.model_copy(update={"is_breast_view": True}).with_source(stat_signature=UNKNOWN_SIGNATURE)
