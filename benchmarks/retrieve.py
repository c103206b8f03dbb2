"""Time `mammoseg retrieve` beside dcmtk's `getscu`, on one Orthanc on this machine, with the rate limit off.

python benchmarks/retrieve.py MAMMOGRAM.dcm [--patients 10] [--getscu /usr/bin/getscu]

`getscu` is run once for each study, with its UID. It makes no query, filters nothing, and does not
flush its files to disk.
"""

import argparse
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pydicom
from commands import COMMAND, DICOM_HELP, write_distinct_copies

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from peers import HOST, Orthanc, send_datasets

VIEWS_PER_STUDY = 4
REPEAT_COUNT = 3


def time_transfer(commands: list[list[object]], output_directory: Path, expected_file_count: int) -> float:
    """Run `commands`, check that they wrote every image, and return their duration in seconds.

    Each command ends with the option that takes `output_directory`.
    """
    output_directory.mkdir()
    start_time = time.perf_counter()
    for command in commands:
        subprocess.run([*map(str, command), output_directory], check=True, capture_output=True)
    duration = time.perf_counter() - start_time
    file_count = sum(path.is_file() and pydicom.misc.is_dicom(path) for path in output_directory.rglob("*"))
    if file_count != expected_file_count:
        raise SystemExit(f"{commands[0][0]} wrote {file_count} files, expected {expected_file_count}")
    shutil.rmtree(output_directory)
    return duration


def compare_clients(orthanc: Orthanc, datasets: list[pydicom.Dataset], getscu: str, directory: Path) -> None:
    patient_ids = dict.fromkeys(dataset.PatientID for dataset in datasets)
    (directory / "ids.csv").write_text("\n".join(["mrn", *patient_ids]))
    retrieve = [*COMMAND, "retrieve", "--from", orthanc.address, "--ids", directory / "ids.csv"]
    retrieve += ["--max-mb-per-second", 0, "--port", orthanc.client_port]
    get_study = [getscu, "-S", "+xs", "+B", "-aet", "MAMMOSEG", HOST, orthanc.port, "-k", "QueryRetrieveLevel=STUDY"]
    study_uids = dict.fromkeys(dataset.StudyInstanceUID for dataset in datasets)
    commands_by_client = {
        "dcmtk `getscu`": [[*get_study, "-k", f"StudyInstanceUID={study_uid}", "-od"] for study_uid in study_uids],
        "`mammoseg retrieve`, C-GET": [[*retrieve, "--out"]],
        "`mammoseg retrieve`, C-MOVE": [[*retrieve, "--method", "move", "--out"]],
    }
    megabytes = sum(len(dataset.PixelData) for dataset in datasets) / 10**6
    print(f"{len(datasets)} images, {megabytes:.0f} MB\n\n| Client | Seconds | MB/s |\n|---|---|---|")
    for client, commands in commands_by_client.items():
        durations = [time_transfer(commands, directory / "out", len(datasets)) for _ in range(REPEAT_COUNT)]
        seconds = statistics.median(durations)
        print(f"| {client} | {seconds:.1f} | {megabytes / seconds:.0f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dicom", type=Path, help=DICOM_HELP)
    parser.add_argument("--patients", type=int, default=10)
    parser.add_argument("--getscu", default="/usr/bin/getscu", help="dcmtk's program; pynetdicom has one of that name")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        write_distinct_copies(arguments.dicom, directory / "source", arguments.patients * VIEWS_PER_STUDY)
        datasets = [pydicom.dcmread(path) for path in sorted((directory / "source").iterdir())]
        for index, dataset in enumerate(datasets):
            dataset.PatientID = f"P{index // VIEWS_PER_STUDY}"
        orthanc = Orthanc(directory / "orthanc")
        try:
            orthanc.start()
            if send_datasets(orthanc.port, datasets) != {0}:
                raise SystemExit("Orthanc did not store the images")
            compare_clients(orthanc, datasets, arguments.getscu, directory)
        finally:
            orthanc.kill()


if __name__ == "__main__":
    main()
