"""Make a large results directory by repeating the records of a small one.

    python benchmarks/large_results.py SMALL_RESULTS LARGE_RESULTS --images 500000

Every four records are a study of a synthetic patient. The records share the small directory's masks and previews and
are written to the index only, so their inputs do not exist. The measurements mean nothing.
"""

import argparse
import random
import shutil
from collections.abc import Iterator, Sequence
from datetime import date, timedelta
from pathlib import Path

from mammoseg.analysis.publish import open_results_directory, publish_outputs
from mammoseg.core.filesystem import compute_digest
from mammoseg.results.record import Record, Source, Status, UserOverrides
from mammoseg.results.store import RECORDS_DIRECTORY, open_store_readonly

VIEWS = (("L", "CC"), ("L", "MLO"), ("R", "CC"), ("R", "MLO"))
FIRST_DATE = date(2004, 1, 1)
MAX_FOLLOW_UP_DAYS = 7300
COMMIT_INTERVAL = 20_000


def iter_synthetic_records(samples: Sequence[Record], image_count: int, visit_count: int) -> Iterator[Record]:
    """Yield `image_count` random `samples` with new ids, as patients with `visit_count` studies each."""
    rng = random.Random(0)
    days_between_visits = max(1, MAX_FOLLOW_UP_DAYS // max(visit_count, 10))
    for index in range(image_count):
        study_index, view_index = divmod(index, len(VIEWS))
        laterality, view = VIEWS[view_index]
        patient_index, visit_index = divmod(study_index, visit_count)
        elapsed_days = patient_index % 365 + visit_index * days_between_visits
        patient = f"P{patient_index:07d}"
        digest = compute_digest(index)
        record = rng.choice(samples).with_header(
            patient=patient,
            study=f"2.25.1{study_index:012d}",
            study_date=(FIRST_DATE + timedelta(elapsed_days)).isoformat(),
            sop_instance_uid=f"2.25.2{index:012d}",
            pixel_digest=digest,
            accession=f"A{study_index:08d}",
            age=40 + patient_index % 30 + elapsed_days // 365,
            laterality=laterality,
            view=view,
        )
        yield record.model_copy(
            update={
                "name": f"{laterality}{view}-{digest[:12]}",
                "image": f"/cohort/{patient}/{study_index}/{laterality}{view}.dcm",
                "source": Source(content_hash=digest, prefix_hash=digest[:12], stat_signature="0"),
                "user_overrides": UserOverrides(),
                "file_identity": ("", patient, laterality),
                "dicom": None,
            }
        )


def make_large_results_directory(
    source: Path, destination: Path, image_count: int, *, visit_count: int = 3, write_tables: bool = False
) -> None:
    """Write a results directory of synthetic records.

    Args:
        source: A results directory with at least one analysed image.
        destination: A new directory.
        image_count: The number of records.
        visit_count: The number of studies per patient.
        write_tables: Also write the tables and the report.
    """
    with open_store_readonly(source) as store:
        samples = [record for record in store.iter_records() if record.status == Status.OK]
    if not samples or destination.exists():
        raise SystemExit(f"{source} must hold an analysed image, and {destination} must not exist yet")
    with open_results_directory(destination, "analyze") as (output_directory, store):
        for name in ("masks", "maps", "pictures", f"{RECORDS_DIRECTORY}/models"):
            if (source / name).is_dir():
                shutil.copytree(source / name, destination / name)
        for position, record in enumerate(iter_synthetic_records(samples, image_count, visit_count)):
            store.update_index(record, position)
            if position % COMMIT_INTERVAL == 0:
                store.commit()
        store.commit()
        if write_tables:
            publish_outputs(output_directory, store, report=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("source", type=Path)
    parser.add_argument("destination", type=Path)
    parser.add_argument("--images", type=int, default=20_000)
    parser.add_argument("--visits", type=int, default=3, help="the number of studies per patient")
    parser.add_argument("--tables", action="store_true", help="also write the tables and the report")
    arguments = parser.parse_args()
    make_large_results_directory(
        arguments.source,
        arguments.destination.absolute(),
        arguments.images,
        visit_count=arguments.visits,
        write_tables=arguments.tables,
    )


if __name__ == "__main__":
    main()
