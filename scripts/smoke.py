"""Run each command of the base install once, to check another Python or the minimum dependency versions.

    uv venv --python 3.14 lowest && uv pip install --python lowest --resolution lowest-direct .
    lowest/bin/python scripts/smoke.py

It needs no data, and nothing besides the base install.
"""

import csv
import socket
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request
from pathlib import Path

import imagecodecs
import numpy as np
import pydicom
from pydicom import uid
from pydicom.encaps import encapsulate
from pynetdicom import AE

from mammoseg.cli import app
from mammoseg.review.server import ReviewServer
from mammoseg.review.session import ReviewSession

HOST = "127.0.0.1"
TIMEOUT_S = 120
ENCODERS = {
    uid.JPEGLosslessSV1: lambda pixels: imagecodecs.jpeg8_encode(pixels, lossless=True, predictor=1, bitspersample=12),
    uid.JPEGLSLossless: imagecodecs.jpegls_encode,
    uid.JPEG2000Lossless: lambda pixels: imagecodecs.jpeg2k_encode(pixels, codecformat="J2K", bitspersample=12),
}


def make_mammogram(index: int, transfer_syntax: uid.UID) -> pydicom.Dataset:
    """Return a compressed phantom of patient `index`: a half ellipse with a bright disc."""
    rows, columns = np.ogrid[:240, :180]
    breast_mask = np.hypot(rows / 104 - 1.15, columns / 128) < 1
    pixels = (breast_mask * np.random.default_rng(index).normal(1500, 30, breast_mask.shape)).astype(np.uint16)
    pixels[np.hypot(rows - 100, columns - 50) < 15] = 3600
    dataset = pydicom.Dataset()
    dataset.file_meta = pydicom.FileMetaDataset()
    dataset.set_pixel_data(pixels, "MONOCHROME2", 12)
    dataset.file_meta.TransferSyntaxUID = transfer_syntax
    dataset.PixelData = encapsulate([ENCODERS[transfer_syntax](pixels)])
    dataset["PixelData"].VR = "OB"
    dataset["PixelData"].is_undefined_length = True
    dataset.update(
        {
            "SOPClassUID": uid.DigitalMammographyXRayImageStorageForPresentation,
            "Modality": "MG",
            "PatientID": f"P{index}",
            "StudyInstanceUID": f"1.2.{index}",
            "StudyDate": "20240131",
            "ImageLaterality": "L",
            "ViewPosition": "MLO",
            "PixelSpacing": [0.2, 0.2],
        }
    )
    return dataset


def run_command(*arguments: object) -> None:
    print("mammoseg", *arguments, flush=True)
    exit_status = app(list(map(str, arguments)), prog_name="mammoseg", standalone_mode=False)
    if exit_status:
        raise SystemExit(f"the command exited with status {exit_status}")


def read_image_rows(results_directory: Path) -> list[dict[str, str]]:
    with (results_directory / "images.csv").open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def check_node(output_directory: Path) -> None:
    with socket.create_server((HOST, 0)) as probe:
        port = probe.getsockname()[1]
    options = ["--out", output_directory, "--port", port, "--quiet-seconds", 0, "--workers", 1, "--task", "bac"]
    command = [sys.executable, "-m", "mammoseg", "serve", *map(str, options)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as node:
        try:
            for line in node.stderr:
                print(line, end="")
                if "listening" in line:
                    break
            dataset = make_mammogram(0, uid.JPEGLosslessSV1)
            calling_ae = AE()
            calling_ae.add_requested_context(dataset.SOPClassUID, uid.JPEGLosslessSV1)
            association = calling_ae.associate(HOST, port)
            association.send_c_store(dataset)
            association.release()
            deadline = time.monotonic() + TIMEOUT_S
            while not (output_directory / "images.csv").exists() and time.monotonic() < deadline:
                time.sleep(0.2)
            (row,) = read_image_rows(output_directory)
            if row["status"] != "ok":
                raise SystemExit(f"the node did not analyse the image: {row['message']}")
            run_command("status", output_directory)
        finally:
            node.terminate()
            node.communicate()


def check_review(results_directory: Path) -> None:
    with ReviewSession(results_directory, "a reader") as session:
        server = ReviewServer(session)
        server_thread = threading.Thread(target=server.run)
        server_thread.start()
        try:
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            with opener.open(server.url, timeout=TIMEOUT_S) as page:
                print(f"The review page has {len(page.read()):,} bytes.")
        finally:
            server.stop()
            server_thread.join()


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch_name:
        scratch = Path(scratch_name)
        images, results = scratch / "images", scratch / "results"
        images.mkdir()
        for index, transfer_syntax in enumerate(ENCODERS):
            make_mammogram(index, transfer_syntax).save_as(images / f"{index}.dcm", enforce_file_format=True)
        run_command("analyze", "--help")
        run_command("analyze", images, "--out", results, "--dicom", "--workers", 0)

        manifest, reads = scratch / "masks.csv", scratch / "reads.csv"
        lines = [f"{row['image']},{results / row['mass_mask']},{row['patient']}" for row in read_image_rows(results)]
        manifest.write_text("\n".join(["image,mask,patient", *lines]))
        reads.write_text("patient,bac_grade\nP0,none\nP1,mild\nP2,none")
        run_command("evaluate", manifest, "--predictions", results, "--task", "mass", "--out", scratch / "scores")
        run_command("validate", results, "--reads", reads, "--out", scratch / "validation")
        run_command("cohort", results, "--out", scratch / "cohort")
        run_command("export", results, "--format", "nrrd", "--out", scratch / "export")
        check_review(results)
        check_node(scratch / "node")
    print("All commands ran.")


if __name__ == "__main__":
    main()
