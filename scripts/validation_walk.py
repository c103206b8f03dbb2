"""Run `analyze`, `validate` and `adapt` on MLO views of MCBD's dev patients, with model-labelled reads.

    python scripts/validation_walk.py MCBD/all.csv OUTPUT_DIRECTORY

The reads are not a radiologist's, so the metrics demonstrate the commands and do not measure clinical accuracy.
"""

import argparse
from pathlib import Path

import mammoseg
from mammoseg.core.filesystem import write_csv
from mammoseg.tables.reader import read_table

ABOUT = "MCBD dev patients; model-labelled, in place of a radiologist"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("table", type=Path)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--images", type=int, default=40, help="the number of images; those labelled none come last")
    parser.add_argument("--bac-model", type=Path)
    arguments = parser.parse_args()
    directory = arguments.output_directory

    rows = [row.fields for row in read_table(arguments.table, "image")]
    rows = [row for row in rows if row["part"] == "dev" and row["bac_label"]]
    rows = sorted(rows, key=lambda row: row["bac_label"] == "none")[: arguments.images]
    manifest, sheet, results = directory / "manifest.csv", directory / "model-labelled-reads.csv", directory / "results"
    image_rows = [row | {"image": (arguments.table.parent / row["image"]).absolute()} for row in rows]
    write_csv(manifest, ("image", "patient", "laterality", "view", "pixel_spacing_mm"), image_rows)
    read_rows = [row | {"reader": "model-labelled"} for row in rows]
    write_csv(sheet, ("patient", "reader", "bac_label", "bac_reader_grade"), read_rows)

    mammoseg.analyze(manifest, results, task="bac", bac_model=arguments.bac_model, workers=0, progress=True)
    validation = mammoseg.validate(results, directory / "validation", reads=sheet, about=ABOUT)
    print(validation.summary(), end="\n\n")
    adaptation = mammoseg.adapt(results, directory / "model", task="bac", reads=sheet, about=ABOUT, progress=True)
    print(adaptation.summary())


if __name__ == "__main__":
    main()
