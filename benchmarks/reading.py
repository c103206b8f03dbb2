"""Time the reading of one mammogram, from the file to display values, in every file format and DICOM codec.

python benchmarks/reading.py FULL_SIZE_DICOM
"""

import argparse
import statistics
import tempfile
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path

import cv2
import imagecodecs
import numpy as np
from pydicom import uid
from pydicom.encaps import encapsulate

from mammoseg.images.io.dicom.parser import open_dicom
from mammoseg.images.io.dicom.reader import decode_stored_values
from mammoseg.images.io.read import read_mammogram

REPEAT_COUNT = 5
ENCODERS: dict[uid.UID, Callable[[np.ndarray], bytes]] = {
    uid.JPEGLosslessSV1: partial(imagecodecs.jpeg8_encode, lossless=True, predictor=1, bitspersample=12),
    uid.JPEGExtended12Bit: partial(imagecodecs.jpeg8_encode, level=95, bitspersample=12),
    uid.JPEGLSLossless: imagecodecs.jpegls_encode,
    uid.JPEG2000Lossless: partial(imagecodecs.jpeg2k_encode, codecformat="J2K", reversible=True, bitspersample=12),
    uid.HTJ2KLossless: partial(imagecodecs.htj2k_encode, reversible=True),
}


def write_each_format(source: Path, output_directory: Path) -> dict[str, Path]:
    """Write an image in every format, and return the paths by the format's name.

    Args:
        source: A DICOM file with 12-bit pixels.
        output_directory: An existing directory.
    """
    pixels = decode_stored_values(open_dicom(source))
    paths = {}
    for transfer_syntax in (uid.ExplicitVRLittleEndian, uid.RLELossless, *ENCODERS):
        dataset = open_dicom(source)
        if transfer_syntax in ENCODERS:
            dataset.file_meta.TransferSyntaxUID = transfer_syntax
            dataset.PixelData = encapsulate([ENCODERS[transfer_syntax](pixels)])
            dataset["PixelData"].VR = "OB"
            dataset["PixelData"].is_undefined_length = True
        else:
            dataset.set_pixel_data(pixels, "MONOCHROME2", 12)
            if transfer_syntax.is_compressed:
                dataset.compress(transfer_syntax)
        paths[transfer_syntax.name] = output_directory / f"{transfer_syntax}.dcm"
        dataset.save_as(paths[transfer_syntax.name])
    for suffix, values in ((".png", pixels), (".tif", pixels), (".jpg", (pixels >> 4).astype(np.uint8))):
        path = output_directory / f"image{suffix}"
        cv2.imwrite(str(path), values)
        paths[f"{suffix}, {8 * values.itemsize} bits"] = path
    return paths


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dicom", type=Path, help="a file with 12-bit pixels")
    source = parser.parse_args().dicom
    print("| Format | MB | Reading, ms |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as temporary_directory:
        for name, path in write_each_format(source, Path(temporary_directory)).items():
            seconds = statistics.median(timeit.repeat(partial(read_mammogram, path), number=1, repeat=REPEAT_COUNT))
            print(f"| {name} | {path.stat().st_size / 1e6:.1f} | {seconds * 1e3:.0f} |")


if __name__ == "__main__":
    main()
