"""A Supervisely export: `<set>/ann/<image>.json` beside `<set>/img/<image>`."""

import base64
import io
import json
import zlib
from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image

from mammoseg.core.errors import MammosegError
from mammoseg.core.filesystem import make_absolute
from mammoseg.core.types import Mask
from mammoseg.datasets.importers.base import (
    BuiltCase,
    CaseBuilder,
    ImportPlan,
    list_source_files,
    make_failing_builder,
    read_image_shape,
    resize_mask_to_image,
)
from mammoseg.datasets.importers.directories import infer_split
from mammoseg.datasets.manifest import Case
from mammoseg.images.io.source import add_path_to_errors
from mammoseg.images.mammogram import MAX_PIXELS, check_pixel_count

AnnotatedObject = dict[str, Any]


def plan_import(source: Path, classes: Collection[str] = ()) -> ImportPlan:
    """List the cases of an export.

    Args:
        source: The export's directory.
        classes: The titles of the classes to rasterise, in any letter case. By default it is all of them.
    """
    source = make_absolute(source)
    paths = list_source_files(source)
    annotations = [path for path in paths if path.parent.name == "ann" and path.suffix.lower() == ".json"]
    if not annotations:
        raise MammosegError(f"{source}: no <set>/ann/<image>.json files, so this is not a Supervisely export")
    requested_classes = {title.lower() for title in classes}
    for path in paths:
        if requested_classes and path.name == "meta.json":
            _require_classes(path, requested_classes)

    images = [path for path in paths if path.parent.name == "img"]
    # Older exports omit the image's extension from the annotation's name.
    images_by_name = {(path.parent.parent, name): path for path in images for name in (path.stem, path.name)}
    builders: list[tuple[Path, CaseBuilder]] = []
    for annotation in annotations:
        if image := images_by_name.get((annotation.parent.parent, annotation.stem)):
            builders.append((image, partial(_build_case, image, annotation, requested_classes, source)))
        else:
            builders.append((annotation, make_failing_builder("its image is not in the export")))
    annotated_images = {path for path, _ in builders}
    builders += [
        (path, make_failing_builder("it has no annotation")) for path in images if path not in annotated_images
    ]
    return [(path.relative_to(source).as_posix(), builder) for path, builder in builders]


def _require_classes(meta_path: Path, requested_classes: set[str]) -> None:
    with add_path_to_errors(meta_path):
        titles = [str(definition["title"]) for definition in json.loads(meta_path.read_bytes())["classes"]]
    if unknown_classes := sorted(requested_classes - {title.lower() for title in titles}):
        raise MammosegError(
            f"{meta_path}: no class is called {', '.join(unknown_classes)}; there are {', '.join(titles)}"
        )


def _build_case(image: Path, annotation: Path, classes: Collection[str], source: Path) -> BuiltCase:
    with add_path_to_errors(annotation):
        mask = _rasterize_annotation(json.loads(annotation.read_bytes()), classes)
    repairs: list[str] = []
    case = Case(image, split=infer_split(image.relative_to(source)), columns={"set": image.parent.parent.name})
    return BuiltCase(case, resize_mask_to_image(mask, read_image_shape(image), annotation, repairs), repairs)


def _rasterize_annotation(content: dict[str, Any], classes: Collection[str]) -> Mask:
    shape = int(content["size"]["height"]), int(content["size"]["width"])
    check_pixel_count(*shape)
    if min(shape) < 1:
        raise MammosegError(f"size must be positive, got {shape[1]} × {shape[0]}")
    mask = np.zeros(shape, bool)
    for annotated in content["objects"]:
        if classes and annotated["classTitle"].lower() not in classes:
            continue
        geometry = annotated.get("geometryType", "bitmap" if annotated.get("bitmap") else "polygon")
        if geometry not in _RASTERIZERS:
            raise MammosegError(
                f"class {annotated['classTitle']} is a {geometry}, which has no area; select classes with --classes"
            )
        mask |= _RASTERIZERS[geometry](annotated, shape)
    return mask


def _parse_points(coordinates: Any) -> Any:
    points = np.array(coordinates, np.float64).reshape(-1, 2)
    if not np.abs(points).max() < 1e5:
        raise MammosegError("a point lies far outside the image")
    return np.rint(points).astype(np.int32)


def _rasterize_polygon(annotated: AnnotatedObject, shape: tuple[int, int]) -> Mask:
    layer = np.zeros(shape, np.uint8)
    cv2.fillPoly(layer, [_parse_points(annotated["points"]["exterior"])], (1,))
    for hole in annotated["points"].get("interior", []):
        cv2.fillPoly(layer, [_parse_points(hole)], (0,))
    return layer > 0


def _rasterize_rectangle(annotated: AnnotatedObject, shape: tuple[int, int]) -> Mask:
    corner, opposite_corner = _parse_points(annotated["points"]["exterior"]).tolist()
    return cv2.rectangle(np.zeros(shape, np.uint8), corner, opposite_corner, (1,), cv2.FILLED) > 0


def _rasterize_bitmap(annotated: AnnotatedObject, shape: tuple[int, int]) -> Mask:
    png = zlib.decompressobj().decompress(base64.b64decode(annotated["bitmap"]["data"]), MAX_PIXELS)
    with Image.open(io.BytesIO(png), formats=["PNG"]) as image:
        check_pixel_count(image.height, image.width)
        patch = image.convert("RGBA").getchannel("A") if image.has_transparency_data else image.convert("L")
    layer = Image.new("L", shape[::-1])
    layer.paste(patch, tuple(_parse_points(annotated["bitmap"]["origin"])[0].tolist()))
    return np.asarray(layer) > 0


_RASTERIZERS: dict[str, Callable[[AnnotatedObject, tuple[int, int]], Mask]] = {
    "polygon": _rasterize_polygon,
    "rectangle": _rasterize_rectangle,
    "bitmap": _rasterize_bitmap,
}
