"""Helpers for the benchmarks of whole commands: inputs with distinct pixels, and a process's resource usage."""

import os
import subprocess
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import imagecodecs
import psutil
from pydicom import uid
from pydicom.encaps import encapsulate

from mammoseg.images.io.dicom.parser import open_dicom
from mammoseg.images.io.dicom.reader import decode_stored_values

os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode

COMMAND = [sys.executable, "-m", "mammoseg"]
DICOM_HELP = "a full-size mammogram with 12-bit pixels and a pixel spacing"
USAGE_TABLE_HEADER = "| Work | Seconds | CPU seconds | Main process, MB | Largest worker, MB |\n|---|---|---|---|---|"

_MEMORY_POLL_INTERVAL_S = 0.2
_MAX_SHIFT_ROWS = 199


@dataclass(frozen=True)
class ResourceUsage:
    """Wall-clock time, CPU time including child processes, and peak resident memory (0 if not measured)."""

    seconds: float
    cpu_seconds: float
    main_mb: float
    worker_mb: float

    def format_row(self, description: str) -> str:
        """Return a row under `USAGE_TABLE_HEADER`, with `description` in its first column."""
        memory = " | ".join(f"{megabytes:.0f}" if megabytes else "" for megabytes in (self.main_mb, self.worker_mb))
        return f"| {description} | {self.seconds:.2f} | {self.cpu_seconds:.2f} | {memory} |"


def time_command(*arguments: object, status: int = 0, environment: Mapping[str, str] | None = None) -> ResourceUsage:
    """Run a mammoseg command in a new process, and return its resource usage.

    Args:
        *arguments: The command line after `mammoseg`.
        status: The expected exit status.
        environment: Variables to set in addition to the current ones.
    """
    start_time, initial_cpu_seconds = time.perf_counter(), get_children_cpu_seconds()
    main_bytes = worker_bytes = 0
    process = psutil.Popen(
        [*COMMAND, *map(str, arguments)],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        env={**os.environ, **(environment or {})},
    )
    while True:
        try:
            _, stderr = process.communicate(timeout=_MEMORY_POLL_INTERVAL_S)
            break
        except subprocess.TimeoutExpired:
            with suppress(psutil.Error):
                main_bytes = max(main_bytes, process.memory_info().rss)
                for child in process.children(recursive=True):
                    worker_bytes = max(worker_bytes, child.memory_info().rss)
    if process.returncode != status:
        raise SystemExit(f"{arguments} failed: {stderr.decode()}")
    return ResourceUsage(
        seconds=time.perf_counter() - start_time,
        cpu_seconds=get_children_cpu_seconds() - initial_cpu_seconds,
        main_mb=main_bytes / 2**20,
        worker_mb=worker_bytes / 2**20,
    )


def get_children_cpu_seconds() -> float:
    """Return the CPU time of all the child processes that have ended."""
    times = psutil.Process().cpu_times()
    return times.children_user + times.children_system


def write_distinct_copies(dicom: Path, directory: Path, count: int, first: int = 0) -> Path:
    """Write lossless JPEG copies in studies of four, each shifted differently so that no network output is cached.

    Args:
        dicom: The source image.
        directory: A new directory, which is returned.
        count: The number of copies. Shifts repeat after `_MAX_SHIFT_ROWS`.
        first: The index of the first copy, from which its ids are derived.
    """
    directory.mkdir(parents=True)
    dataset = open_dicom(dicom)
    pixels = decode_stored_values(dataset)
    dataset.file_meta.TransferSyntaxUID = uid.JPEGLosslessSV1
    for index in range(first, first + count):
        shift_rows = index % _MAX_SHIFT_ROWS + 1
        shifted = pixels.take(range(-shift_rows, len(pixels) - shift_rows), axis=0, mode="clip")
        codestream = imagecodecs.jpeg8_encode(shifted, lossless=True, predictor=1, bitspersample=12)
        dataset.PixelData = encapsulate([codestream])
        dataset["PixelData"].VR = "OB"
        dataset["PixelData"].is_undefined_length = True
        dataset.SOPInstanceUID = dataset.file_meta.MediaStorageSOPInstanceUID = f"1.2.3.{index}"
        dataset.PatientID = f"copy-{index // 4}"
        dataset.StudyInstanceUID = f"1.2.4.{index // 4}"
        dataset.save_as(directory / f"{index}.dcm")
    return directory
