"""Time the commands as a user runs them, start-up included, and beside nnU-Net's network and SCU-Net.

    python benchmarks/analysis.py CBIS_MANIFEST FULL_SIZE_DICOM [--quick]

The peers are timed on their networks alone, with no reading or writing.
"""

import argparse
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np
import pydicom
from commands import COMMAND, DICOM_HELP, USAGE_TABLE_HEADER, ResourceUsage, time_command, write_distinct_copies
from pynetdicom import AE

import mammoseg
from mammoseg.datasets.manifest import Case, read_manifest, write_manifest
from mammoseg.images.io.read import read_mammogram
from mammoseg.inference.sliding_window import InferenceConfig, predict_sliding_window

FILM_COUNT = 100
_RUN_NUMBERS = count()


def make_output_path(temporary_directory: Path) -> Path:
    """Return an unused results directory, so that no cached probability map saves a network run."""
    return temporary_directory / f"out-{next(_RUN_NUMBERS)}"


def time_with_new_output(temporary_directory: Path, *arguments: object) -> ResourceUsage:
    """Time the command `arguments`, with a new output directory inside `temporary_directory`."""
    return time_command(*arguments, "--out", make_output_path(temporary_directory))


def time_against_peers(films: Path, cohort: Path, temporary_directory: Path, repeats: int) -> None:
    """Print the time per image beside the networks of nnU-Net (masses) and SCU-Net (BAC)."""
    import torch
    from peer_library import monai
    from torch_timing import measure_median_seconds, print_header, print_row

    from mammoseg.networks import build_network

    torch.set_grad_enabled(False)
    print_header(films, "Peer")
    # nnU-Net's 2d plan for these images: seven stages, 32 to 512 wide, on 640×384, with four mirrored passes.
    nnunet = monai.networks.nets.DynUNet(
        2, 1, 2, [3] * 7, [1] + [2] * 6, [2] * 6, [32, 64, 128, 256, 512, 512, 512]
    ).eval()
    patch, mirrors = torch.rand(1, 1, 640, 384), ([], [2], [3], [2, 3])
    (nnunet_seconds,) = measure_median_seconds(lambda: [nnunet(patch.flip(axes)) for axes in mirrors], repeats=repeats)
    command_seconds = time_with_new_output(
        temporary_directory, "analyze", films, "--task", "mass", "--no-report"
    ).seconds
    print_row(f"Masses, an image of {FILM_COUNT}, beside nnU-Net", nnunet_seconds, command_seconds / FILM_COUNT)

    dicoms = sorted(cohort.iterdir())
    scunet, pixels = build_network("scu-net").eval(), read_mammogram(dicoms[0]).pixels.astype(np.float32) / 65535

    def predict_tile(values: np.ndarray) -> np.ndarray:
        return scunet(torch.from_numpy(values.copy())[None, None])[0, 0].numpy()

    times = measure_median_seconds(
        lambda: predict_sliding_window(
            predict_tile, pixels, np.ones(pixels.shape, bool), InferenceConfig(tile=512, overlap=32, merge="max")
        ),
        lambda: mammoseg.analyze(dicoms[0], make_output_path(temporary_directory), task="bac", report=False, workers=0),
        repeats=repeats,
    )
    print_row("BAC, file to mask from Python, beside SCU-Net", *times)
    command_seconds = time_with_new_output(
        temporary_directory, "analyze", cohort, "--task", "bac", "--no-report"
    ).seconds
    print_row(f"BAC, an image of {len(dicoms)} by the command, beside SCU-Net", times[0], command_seconds / len(dicoms))


def measure_node_seconds(study: Path, output_directory: Path) -> float:
    """Return the time from the first C-STORE to the study's measurement report, on a node that has just started."""
    datasets = [pydicom.dcmread(path) for path in study.iterdir()]
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    arguments = [*COMMAND, "serve", "--out", str(output_directory), "--port", str(port), "--quiet-seconds", "0.5"]
    with subprocess.Popen(arguments, stderr=subprocess.PIPE) as node:
        try:
            for line in node.stderr:
                if b"listening as" in line:
                    break
            calling_ae, start_time = AE(), time.perf_counter()
            calling_ae.add_requested_context(datasets[0].SOPClassUID, datasets[0].file_meta.TransferSyntaxUID)
            association = calling_ae.associate("127.0.0.1", port)
            for dataset in datasets:
                association.send_c_store(dataset)
            association.release()
            while not list(output_directory.glob("dicom/*/report-*")):
                if time.perf_counter() - start_time > 300:
                    raise SystemExit("the node wrote no report")
                time.sleep(0.02)
            return time.perf_counter() - start_time
        finally:
            node.terminate()


def time_commands(
    study: Path, cohort: Path, films: Path, paired_directory: Path, temporary_directory: Path
) -> Iterator[tuple[str, ResourceUsage]]:
    """Yield the description and the resource usage of each timed command."""

    time_once = partial(time_with_new_output, temporary_directory)

    def time_median_run(*arguments: object) -> ResourceUsage:
        usages = [time_once(*arguments) for _ in range(3)]
        return sorted(usages, key=lambda usage: usage.seconds)[1]

    yield "`--help`", time_command("--help")
    yield "A four-view study, all tasks and the report", time_median_run("analyze", study)
    yield "The same with `--dicom`", time_median_run("analyze", study, "--dicom")
    description = f"{len(list(cohort.iterdir()))} such images, all tasks and the report"
    yield description, time_once("analyze", cohort)
    results_directory = make_output_path(temporary_directory)
    yield f"{FILM_COUNT} films with the report", time_command("analyze", films, "--out", results_directory)
    yield "The same again, with nothing to do", time_command("analyze", films, "--out", results_directory)
    yield "`evaluate` on those masks", time_once("evaluate", films, "--predictions", results_directory)
    yield "`import folders` on those films", time_once("import", "folders", paired_directory)


def copy_to_directories(cases: list[Case], directory: Path) -> Path:
    """Copy the files of `cases` to `images/` and `masks/` in `directory`, and return it."""
    for kind in ("image", "mask"):
        (directory / f"{kind}s").mkdir(parents=True)
        for case in cases:
            shutil.copy(getattr(case, kind), directory / f"{kind}s")
    return directory


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("manifest", type=Path)
    parser.add_argument("dicom", type=Path, help=DICOM_HELP)
    parser.add_argument("--quick", action="store_true", help="20 full-size images instead of 60, and fewer repeats")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        temporary_directory = Path(name)
        cases = [case for case in read_manifest(args.manifest) if case.split != "test"][:FILM_COUNT]
        write_manifest(films := temporary_directory / "films.csv", cases)
        study = write_distinct_copies(args.dicom, temporary_directory / "study", 4)
        cohort = write_distinct_copies(args.dicom, temporary_directory / "cohort", 20 if args.quick else 60)
        print(USAGE_TABLE_HEADER)
        paired_directory = copy_to_directories(cases, temporary_directory / "pairs")
        for description, usage in time_commands(study, cohort, films, paired_directory, temporary_directory):
            print(usage.format_row(description), flush=True)
        node_seconds = measure_node_seconds(study, make_output_path(temporary_directory))
        print(f"| The study through a node | {node_seconds:.2f} | | | |\n", flush=True)
        time_against_peers(films, cohort, temporary_directory, repeats=3 if args.quick else 5)


if __name__ == "__main__":
    main()
