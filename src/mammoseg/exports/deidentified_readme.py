"""README.txt of a de-identified export, which tells the recipient what the tables are and are not."""

from collections.abc import Collection, Iterator, Mapping

from mammoseg import __version__
from mammoseg.cohorts.cohort_tables import PATIENTS_FILE
from mammoseg.cohorts.typed_tables import DATA_DICTIONARY_FILE
from mammoseg.exports.deidentified_schema import TableSchema
from mammoseg.exports.pseudonyms import AGE_CAP, MAX_SHIFT_DAYS
from mammoseg.inference.model_card import get_bundled_model_directory, read_card
from mammoseg.outputs.tables import IMAGES_TABLE, STUDIES_TABLE
from mammoseg.tasks.registry import TASKS


def render_readme(
    schemas: Mapping[str, TableSchema],
    key_fingerprint: str,
    caveats: Collection[tuple[str, str]],
    warnings: Collection[str],
    overlay_directory: str,
) -> str:
    """Return the text of the file.

    Args:
        schemas: The exported tables.
        key_fingerprint: The public fingerprint of the pseudonymisation key.
        caveats: The task name and the caveat of each model that has a result.
        warnings: Sentences on files without a result.
        overlay_directory: The name of the directory of overlays, or blank if there is none.
    """
    lines = [
        f"Pseudonymised results of mammoseg {__version__}, which is research software and not a medical device.",
        "",
        "These data are pseudonymised, not anonymous. The sender holds a key that links them to the patients, and they",
        "contain full (shifted) dates and measurements of individuals. Treat them as personal data. The export does",
        "not claim to meet any legal standard of de-identification.",
        "",
        f"{PATIENTS_FILE} has one row per patient, {STUDIES_TABLE} one per study, and {IMAGES_TABLE} one per image.",
        f"The cohort is the rows of {PATIENTS_FILE} with included = 1.",
        f"{DATA_DICTIONARY_FILE} describes every column. Each table is also a Parquet file, with typed columns.",
        "A blank value means unknown, never zero.",
        "",
        "Patients, studies, images, devices, institutions, sites and readers have pseudonyms.",
        f"Exports made with one key can be joined. The fingerprint of this export's key is {key_fingerprint}.",
        f"All of a patient's dates are moved back by the same 1 to {MAX_SHIFT_DAYS} days, so intervals are exact.",
        f"An age of {AGE_CAP} means {AGE_CAP} or over.",
    ]
    if user_names := [name for schema in schemas.values() for name in schema.user_columns]:
        lines.append(f"The sender added these columns: {', '.join(user_names)}.")
    if overlay_directory:
        lines.append(f"{overlay_directory}/ has analysed breasts with their contours, named by the image's pseudonym.")
    return "\n".join([*lines, "", *warnings, *dict.fromkeys(_describe_caveats(caveats))]) + "\n"


def _describe_caveats(caveats: Collection[tuple[str, str]]) -> Iterator[str]:
    """Only a bundled model's caveat is quoted. Any other is free text, which may name a hospital or a person."""
    for task_name, caveat in sorted(caveats):
        bundled_directory = get_bundled_model_directory(task_name)
        is_bundled = bundled_directory.is_dir() and caveat == read_card(bundled_directory).caveat
        yield f"{TASKS[task_name].title}: {caveat if is_bundled else 'ask the sender for the caveat of the model.'}"
