"""Check every code path of analysis that uses a GPU, on a machine that has one.

    python scripts/check_gpu.py MANIFEST [--dicom MAMMOGRAM]

The manifest needs a few images with mass masks and a pixel spacing. The CPU's results are the reference. If nvidia-smi
is installed, the processes that use the GPU are counted too.
"""

import argparse
import csv
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np
import pydicom
from pynetdicom import AE

from mammoseg.images.io.read import read_mask
from mammoseg.inference import gpu
from mammoseg.inference.model_card import get_bundled_model_directory, read_card
from mammoseg.inference.runtime import CPU_PROVIDER, create_session, run_session
from mammoseg.inference.session import Session
from mammoseg.tasks.registry import TASKS

COMMAND = [sys.executable, "-m", "mammoseg"]
POLL_INTERVAL_S = 0.2
MAX_LOGIT_ERROR = 0.01
MAX_DIFFERING_PIXEL_FRACTION = 0.005
IMAGES_PER_NETWORK = 12


@dataclass(frozen=True)
class CheckResult:
    """One expectation, whether it was met, and any measurement behind it."""

    description: str
    passed: bool
    detail: str = ""


def count_gpu_processes() -> int:
    """Return the number of processes that use the GPU, or 0 without nvidia-smi."""
    if not shutil.which("nvidia-smi"):
        return 0
    query = ["nvidia-smi", "--query-compute-apps=pid", "--format=csv,noheader"]
    return len(subprocess.run(query, capture_output=True, text=True, check=True).stdout.split())


def run_command(*arguments: object, **environment: str) -> tuple[str, int]:
    """Run mammoseg. Returns its standard error, which is blank if it failed, and its peak number of GPU processes."""
    initial_process_count, peak_process_count = count_gpu_processes(), 0
    start_time = time.perf_counter()
    with tempfile.TemporaryFile("w+") as log_file:
        process = subprocess.Popen([*COMMAND, *map(str, arguments)], env=os.environ | environment, stderr=log_file)
        while process.poll() is None:
            peak_process_count = max(peak_process_count, count_gpu_processes() - initial_process_count)
            time.sleep(POLL_INTERVAL_S)
        log_file.seek(0)
        log = log_file.read()
    print(f"{log}{time.perf_counter() - start_time:.1f} s")
    return "" if process.returncode else log, peak_process_count


def read_masks(results_directory: Path) -> list[np.ndarray]:
    """Return every mask in `results_directory`, in the order of images.csv."""
    with (results_directory / "images.csv").open(encoding="utf-8-sig", newline="") as file:
        mask_paths = [row.get(f"{task}_mask") for row in csv.DictReader(file) for task in TASKS]
    return [read_mask(results_directory / path) for path in mask_paths if path]


def compare_masks(cpu_directory: Path, gpu_directory: Path) -> CheckResult:
    """Compare the masks of two results directories."""
    pairs = list(zip(read_masks(cpu_directory), read_masks(gpu_directory), strict=True))
    differing_count = sum((cpu_mask ^ gpu_mask).sum() for cpu_mask, gpu_mask in pairs)
    fraction = differing_count / max(1, sum(cpu_mask.sum() for cpu_mask, _ in pairs))
    detail = f"{fraction:.3%} of the foreground pixels differ"
    return CheckResult("its masks match the CPU's", fraction < MAX_DIFFERING_PIXEL_FRACTION, detail)


def check_commands(manifest: Path, directory: Path) -> Iterator[CheckResult]:
    """Run `analyze` and `evaluate` on `manifest`, with their outputs in `directory`."""
    log, _ = run_command("analyze", manifest, "--out", directory / "cpu", MAMMOSEG_DEVICE="cpu")
    yield CheckResult("MAMMOSEG_DEVICE=cpu uses only the CPU", "on the CPU" in log and "GPU" not in log)
    for worker_count in (0, 4):
        gpu_directory = directory / f"gpu-{worker_count}"
        log, process_count = run_command("analyze", manifest, "--out", gpu_directory, "--workers", worker_count)
        description = f"analyze with {worker_count} workers runs on the GPU, in one process"
        yield CheckResult(description, "on the GPU" in log and process_count <= 1)
        if log:
            yield compare_masks(directory / "cpu", gpu_directory)
    log, _ = run_command("evaluate", manifest, "--task", "mass", "--out", directory / "scores")
    yield CheckResult("evaluate, whose threads share a network, runs on the GPU", "on the GPU" in log)
    if shutil.which("nvidia-smi"):
        environment = {"MAMMOSEG_DEVICE": "auto", "CUDA_VISIBLE_DEVICES": ""}
        log, _ = run_command("analyze", manifest, "--out", directory / "fallback", **environment)
        yield CheckResult("without a visible GPU, the fallback to the CPU is logged", "the CPU takes over" in log)


def check_node(dicom: Path, results_directory: Path) -> CheckResult:
    """Start a node on the loopback interface, send it `dicom`, and read its log up to the first study."""
    dataset, calling_ae = pydicom.dcmread(dicom), AE()
    calling_ae.add_requested_context(dataset.SOPClassUID, dataset.file_meta.TransferSyntaxUID)
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    arguments = [*COMMAND, "serve", "--out", str(results_directory), "--port", str(port), "--quiet-seconds", "0"]
    log = ""
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True) as node:
        try:
            for line in node.stderr:
                log += line
                if "listening as" in line:
                    association = calling_ae.associate("127.0.0.1", port)
                    association.send_c_store(dataset)
                    association.release()
                elif " failed" in line:  # both a study's counts and its error contain this word
                    break
        finally:
            node.terminate()
    return CheckResult("the node runs on the GPU", "on the GPU" in log and "1 analysed" in log)


def check_network(path: Path, shapes: list[tuple[int, int]]) -> CheckResult:
    """Run the ONNX file `path` from several threads on noise of each of `shapes`, and compare with the CPU."""
    generator = np.random.default_rng(0)
    images = [generator.normal(size=shape).astype(np.float32) for shape in shapes]
    start_time = time.perf_counter()
    with ThreadPoolExecutor(4) as pool:
        outputs_by_image = list(pool.map(Session(path).run_all, images))
    seconds = time.perf_counter() - start_time

    cpu_session, max_error = create_session(path, 0, {CPU_PROVIDER: {}}), 0.0
    for image, outputs in zip(images, outputs_by_image, strict=True):
        for output, expected in zip(outputs, run_session(cpu_session, image), strict=True):
            max_error = np.maximum(max_error, np.abs(output - expected).max())  # propagates NaN
    description = f"{path.parent.name}/{path.name} matches the CPU's outputs"
    return CheckResult(description, max_error < MAX_LOGIT_ERROR, f"within {max_error:.1e}; {seconds:.1f} s")


def check_bundled_networks() -> Iterator[CheckResult]:
    """Check each bundled ONNX file on its fixed input shape, or else on many shapes, as in a cohort."""
    random_shapes = np.random.default_rng(0).integers(256, 900, (IMAGES_PER_NETWORK, 2)).tolist()
    for task in TASKS:
        directory = get_bundled_model_directory(task)
        card = read_card(directory)
        shapes = [card.preparation.shape or shape for shape in random_shapes]
        for filename in card.onnx_files:
            yield check_network(directory / filename, shapes)


def print_result(result: CheckResult) -> None:
    """Print one line for `result`."""
    detail = f" ({result.detail})" if result.detail else ""
    print(f"{'ok' if result.passed else 'FAILED'}: {result.description}{detail}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("manifest", type=Path)
    parser.add_argument("--dicom", type=Path, help="a mammogram to send through a node")
    options = parser.parse_args()
    os.environ[gpu.DEVICE_VARIABLE] = "gpu"  # makes a fallback to the CPU an error
    results = []
    with tempfile.TemporaryDirectory() as directory:
        for result in chain(check_bundled_networks(), check_commands(options.manifest, Path(directory))):
            results.append(result)
            print_result(result)
        if options.dicom:
            results.append(check_node(options.dicom, Path(directory, "node")))
            print_result(results[-1])
    failure_count = sum(not result.passed for result in results)
    sys.exit(f"{failure_count} checks failed" if failure_count else 0)


if __name__ == "__main__":
    main()
