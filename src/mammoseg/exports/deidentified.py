"""`mammoseg export --format deidentified`: pseudonymised tables for a statistician."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from mammoseg.cohorts.participant_flow import describe_unanalysed_files
from mammoseg.cohorts.selection import CohortSelection
from mammoseg.cohorts.sites import ResultSet
from mammoseg.cohorts.typed_tables import DATA_DICTIONARY_FILE, get_parquet_name
from mammoseg.core.errors import MammosegError
from mammoseg.core.filesystem import restrict_to_owner, write_csv
from mammoseg.exports.deidentified_readme import render_readme
from mammoseg.exports.deidentified_schema import build_schemas, get_criterion_labels
from mammoseg.exports.deidentified_tables import OVERLAY_DIRECTORY, DeidentifiedTableWriter
from mammoseg.exports.pseudonyms import Pseudonymizer, create_key_file, read_key_file
from mammoseg.exports.shared_directory import check_shared_directory, open_shared_directory
from mammoseg.exports.user_columns import UserColumns, select_user_columns
from mammoseg.exports.writer import ExportWriter
from mammoseg.results.store import RECORDS_DIRECTORY
from mammoseg.tasks.columns import RowFields

_README_FILE = "README.txt"
_DEFAULT_KEY_PATH = Path(RECORDS_DIRECTORY, "pseudonym.key")
_LOOKUP_COLUMNS = ("pseudonym", "patient", "issuer")


@dataclass(frozen=True)
class DeidentificationOptions:
    """The options of `export` that apply to this format only, besides the cohort's definition."""

    key_path: Path | None
    lookup_path: Path | None
    keep: Sequence[str]
    include_overlays: bool
    allow_burned_in: bool


def export_deidentified(
    result_set: ResultSet,
    output_directory: Path,
    selection: CohortSelection,
    options: DeidentificationOptions,
    *,
    progress: bool,
) -> ExportWriter:
    """Write the export, and return its writer with the counts and the notes for the sender.

    Args:
        result_set: The results.
        output_directory: The directory to be sent.
        selection: The cohort's definition.
        options: The key, the user's columns and the overlays.
        progress: Show progress bars.
    """
    key_path = options.key_path or _find_default_key(result_set)
    private_files = {"key": key_path}
    if options.lookup_path:
        private_files["lookup table"] = options.lookup_path
    check_shared_directory(output_directory, private_files)
    if options.lookup_path:
        _check_lookup_path(options.lookup_path, key_path)
    if selection.clinical:
        selection.clinical.check_id_column(result_set.get_patient_ids)
    user_columns = select_user_columns(options.keep, result_set.store, selection.clinical)
    schemas = build_schemas(selection, user_columns, result_set.has_site_column)
    warnings = describe_unanalysed_files(result_set.repository)

    is_new_key = create_key_file(key_path)
    pseudonymizer = Pseudonymizer(read_key_file(key_path))
    output_names = [*schemas, *map(get_parquet_name, schemas), DATA_DICTIONARY_FILE, _README_FILE, OVERLAY_DIRECTORY]
    with open_shared_directory(output_directory, output_names, progress=progress) as writer:
        writer.notes += [*_describe_key(key_path, is_new=is_new_key), *warnings, *result_set.notes]
        table_writer = DeidentifiedTableWriter(
            writer,
            result_set,
            pseudonymizer,
            schemas,
            include_overlays=options.include_overlays,
            allow_burned_in=options.allow_burned_in,
        )
        table_writer.write(selection)
        overlay_directory = OVERLAY_DIRECTORY if options.include_overlays else ""
        readme = render_readme(schemas, pseudonymizer.fingerprint, table_writer.caveats, warnings, overlay_directory)
        with writer.open_file(_README_FILE) as path:
            path.write_text(readme, encoding="utf-8")
    if options.lookup_path:
        _write_lookup_table(options.lookup_path, table_writer.lookup_rows)

    writer.notes += _describe_selection(selection, user_columns)
    if result_set.has_site_column:
        for site in dict.fromkeys(directory.site for directory in result_set.directories):
            writer.notes.append(f"The site {site} is {pseudonymizer.make_pseudonym('site', site)}.")
    if options.include_overlays:
        writer.notes.append("Look through the pictures before you send them: text on the breast itself may remain.")
    return writer


def _find_default_key(result_set: ResultSet) -> Path:
    """Return the key that a results directory already has, or else the path for a new one in the first directory."""
    paths = [directory.path / _DEFAULT_KEY_PATH for directory in result_set.directories]
    existing_paths = [path for path in paths if path.exists()]
    if len(set(map(read_key_file, existing_paths))) > 1:
        candidates = ", ".join(map(str, existing_paths))
        raise MammosegError(f"the results directories have different keys ({candidates}); choose one with --key")
    return (existing_paths or paths)[0]


def _describe_key(key_path: Path, *, is_new: bool) -> list[str]:
    subject = "A new key was made, so these pseudonyms match no earlier export's" if is_new else "The key"
    notes = [f"{subject}: {key_path}. Back it up, and never send it with the export."]
    if os.name == "posix" and key_path.stat().st_mode & 0o077:
        notes.append(f"Other users of this machine can read the key. Run: chmod 600 {key_path}")
    return notes


def _describe_selection(selection: CohortSelection, user_columns: UserColumns) -> list[str]:
    notes = selection.describe_clinical_columns()
    for criterion, label in get_criterion_labels(selection).items():
        notes.append(f"Patients with {criterion.reason} are exported with included = 0, under {label!r}.")
    if selection.clinical:
        if unmatched_count := sum(1 for _ in selection.clinical.iter_unmatched_rows()):
            notes.append(f"Rows of the clinical table not joined: {unmatched_count:,}. `mammoseg cohort` lists them.")
        if not user_columns.clinical:
            notes.append("No column of the clinical table was exported. Name those to export with --keep.")
    for column in (*user_columns.clinical, *user_columns.manifest):
        notes += [f"Kept {column.name}: {column.description}.", *column.notes]
    return notes


def _check_lookup_path(lookup_path: Path, key_path: Path) -> None:
    if lookup_path.resolve() == key_path.resolve():
        raise MammosegError(f"{lookup_path}: that is the key; give the lookup table another name")
    if lookup_path.exists():
        with lookup_path.open("rb") as file:
            first_line = file.readline(100).strip()
        if first_line != ",".join(_LOOKUP_COLUMNS).encode():
            raise MammosegError(
                f"{lookup_path} exists and is no lookup table, so it would be lost; choose another name"
            )


def _write_lookup_table(path: Path, rows: Sequence[RowFields]) -> None:
    """It is written in a private directory, so that no other user can read it at any time."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=path.parent) as private_directory:
        temporary_path = Path(private_directory, path.name)
        write_csv(temporary_path, _LOOKUP_COLUMNS, rows)
        restrict_to_owner(temporary_path)
        temporary_path.replace(path)
