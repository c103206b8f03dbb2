"""Run quality control on real mammograms, list those that are refused or corrected, and measure its CPU time.

python benchmarks/quality_control.py [--ignore-metadata] MANIFEST...
"""

import argparse
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path

import cv2

from mammoseg.core.errors import NotAMammogram
from mammoseg.datasets.manifest import read_manifest
from mammoseg.images.io.read import read_mammogram
from mammoseg.images.quality.control import run_quality_control


def print_manifest_report(manifest: Path, *, ignore_metadata: bool) -> None:
    """Print each image's refusal or warnings, the count of each message, and the mean CPU time.

    Args:
        manifest: The images to check.
        ignore_metadata: Whether to withhold the manifest's laterality and view from quality control.
    """
    cases = read_manifest(manifest)
    message_counts = Counter[str]()
    cpu_seconds = 0.0
    for case in cases:
        mammogram = read_mammogram(case.image, spacing_mm=case.pixel_spacing_mm)
        if not ignore_metadata:
            mammogram = replace(mammogram, header=mammogram.header.model_copy(update=case.get_header_overrides()))
        start = time.process_time()
        try:
            messages = run_quality_control(mammogram)[0].warnings
        except NotAMammogram as refusal:
            messages = (str(refusal),)
        cpu_seconds += time.process_time() - start
        message_counts.update(messages)
        if messages:
            print(f"  {case.image.name}: {'; '.join(messages)}")
    print(f"{manifest}: {len(cases)} images, {1000 * cpu_seconds / len(cases):.0f} ms of CPU time each")
    for message, count in message_counts.most_common():
        print(f"  {count} × {message}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("manifests", type=Path, nargs="+")
    parser.add_argument("--ignore-metadata", action="store_true", help="withhold the laterality and the view")
    arguments = parser.parse_args()
    cv2.setNumThreads(1)
    for manifest in arguments.manifests:
        print_manifest_report(manifest, ignore_metadata=arguments.ignore_metadata)


if __name__ == "__main__":
    main()
