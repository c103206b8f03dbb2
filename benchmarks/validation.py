"""Time `validate` and `adapt` on a large results directory, with random reads of a growing number of its studies.

    python benchmarks/validation.py LARGE_RESULTS --reads 1000 4000

`large_results.py` writes such a directory. Its images do not exist, so `adapt` fits only the grade
thresholds; the sweep of the operating point adds a fixed time for each image with a detection.
"""

import argparse
import random
import tempfile
import time
from functools import partial
from itertools import islice
from pathlib import Path

import mammoseg
from mammoseg.core.filesystem import write_csv
from mammoseg.results.store import open_store_readonly
from mammoseg.studies.repository import StudyRepository


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("results", type=Path)
    parser.add_argument("--reads", type=int, nargs="+", default=[1000, 4000])
    arguments = parser.parse_args()

    rng = random.Random(0)
    with open_store_readonly(arguments.results) as store:
        studies = islice(StudyRepository(store).iter_studies(), max(arguments.reads))
        rows = [{"mrn": study.patient, "date": study.date, "bac_grade": rng.randrange(4)} for study in studies]
        print(f"{len(store)} images")
    commands = {"validate": mammoseg.validate, "adapt": partial(mammoseg.adapt, task="bac")}
    for read_count in arguments.reads:
        with tempfile.TemporaryDirectory() as work_directory:
            sheet = Path(work_directory, "reads.csv")
            write_csv(sheet, list(rows[0]), rows[:read_count])
            for name, run_command in commands.items():
                start_time = time.process_time()
                run_command(arguments.results, Path(work_directory, name), reads=sheet)
                cpu_seconds = time.process_time() - start_time
                print(f"{name}, {min(read_count, len(rows))} reads: {cpu_seconds:.1f} s of CPU", flush=True)


if __name__ == "__main__":
    main()
