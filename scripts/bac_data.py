"""The images on which the BAC model is trained and scored.

The data directory holds `inbreast/all.csv`, `mcbd/all.csv`, `cdd-cesm/bac.csv` and `cdd-cesm/all.csv`.
docs/bac-model.md describes their columns. Every returned case has the columns `source` and `bac_label`.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from mammoseg.datasets.manifest import Case, read_manifest

INBREAST, MCBD, CDD_CESM = "INbreast", "MCBD", "CDD-CESM"
CDD_CESM_REDUCED = "CDD-CESM-reduced"
RESEARCH_SOURCES = (INBREAST, MCBD)


def read_research_cases(data_directory: Path, source: str, part: str) -> list[Case]:
    """Return the images of INbreast or MCBD, each with the `bac_label` of its breast.

    The column `is_labelled_view` is 1 on the view from which the label was made.

    Args:
        data_directory: The directory that holds the data sets.
        source: `INBREAST` or `MCBD`.
        part: `dev` or `test`.
    """
    manifest = data_directory / source.lower() / "all.csv"
    cases = [case for case in read_manifest(manifest) if case.matches({"part": part})]
    breast_labels = {
        (case.patient, case.laterality): case.get_value("bac_label") for case in cases if case.get_value("bac_label")
    }
    labelled_cases = []
    for case in cases:
        columns = {
            "source": source,
            "bac_label": breast_labels.get((case.patient, case.laterality), ""),
            "is_labelled_view": "1" if case.get_value("bac_label") else "0",
        }
        labelled_cases.append(replace(case, columns=columns))
    return labelled_cases


def read_cdd_cesm_cases(data_directory: Path, *splits: str) -> list[Case]:
    """Return CDD-CESM's full-resolution images. The column `vessel_mask` is an absolute path, or empty.

    Args:
        data_directory: The directory that holds the data sets.
        splits: Any of `train`, `val` and `test`.
    """
    directory = (data_directory / "cdd-cesm").absolute()
    cases = []
    for case in read_manifest(directory / "bac.csv"):
        if case.split in splits:
            vessel_mask = case.get_value("vessel_mask")
            columns = {name: case.get_value(name) for name in ("bac_label", "label_source")}
            columns |= {"source": CDD_CESM, "vessel_mask": str(directory / vessel_mask) if vessel_mask else ""}
            cases.append(replace(case, columns=columns))
    return cases


def read_reduced_cdd_cesm_cases(data_directory: Path, spacing_mm: float) -> list[Case]:
    """Return one reduced image of each training patient who is not in bac.csv, as background tissue.

    Args:
        data_directory: The directory that holds the data sets.
        spacing_mm: The network's pixel spacing. It replaces the true spacing of about 0.25 mm, because an enlarged
            image would have no fine detail. The anatomy therefore appears at about half its size.
    """
    directory = data_directory / "cdd-cesm"
    excluded_patients = {case.patient for case in read_manifest(directory / "bac.csv")}
    cases = {}
    for case in read_manifest(directory / "all.csv"):
        if case.split == "train" and case.patient not in excluded_patients:
            columns = {"source": CDD_CESM_REDUCED, "bac_label": "none"}
            background = Case(case.image, patient=case.patient, split="train", pixel_spacing_mm=spacing_mm)
            cases.setdefault(case.patient, replace(background, columns=columns))
    return list(cases.values())


def select_cases(cases: Sequence[Case], **values: object) -> list[Case]:
    """Return the cases whose columns have the specified values, such as `bac_label="none"`."""
    return [case for case in cases if case.matches(values)]


def select_negative_patients(cases: Sequence[Case]) -> list[Case]:
    """Return every image of the patients whose labelled breasts all have `bac_label` none."""
    negative_patients = {case.patient for case in select_cases(cases, bac_label="none")}
    for label in ("present", "uncertain"):
        negative_patients -= {case.patient for case in select_cases(cases, bac_label=label)}
    return [case for case in cases if case.patient in negative_patients]
