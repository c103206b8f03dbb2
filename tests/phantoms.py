"""Synthetic images, DICOM files and models whose correct results are known."""

import csv
import subprocess
import sys

import cv2
import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from pydicom import Dataset, FileMetaDataset, uid

from mammoseg.images.preprocessing import PreprocessingConfig
from mammoseg.inference.model_card import ModelCard

SHAPE = (240, 180)


def make_disc_mask(row, column, radius, shape=SHAPE):
    rows, columns = np.ogrid[: shape[0], : shape[1]]
    return np.hypot(rows - row, columns - column) <= radius


def make_breast_phantom(*spots, shape=SHAPE, seed=0):
    """Return 12-bit pixels: a half ellipse at the left edge, with a bright disc for each (row, column, radius)."""
    rows, columns = np.ogrid[: shape[0], : shape[1]]
    inside = np.hypot(rows / shape[0] * 2.3 - 1.15, columns / shape[1] * 1.4) < 1
    pixels = inside * np.random.default_rng(seed).normal(1500, 30, shape)
    for spot in spots:
        pixels[make_disc_mask(*spot, shape)] = 3600
    return pixels.astype(np.uint16)


def make_tissue_texture(shape=SHAPE, seed=0):
    """Return 12-bit values with the texture of a breast: noise at several scales, and bright strands."""
    rng = np.random.default_rng(seed)

    def make_smooth_noise(sigma):
        blurred = cv2.GaussianBlur(rng.standard_normal(shape, np.float32), (0, 0), sigma)
        return blurred / blurred.std()

    strands = sum(np.exp(-((8 * make_smooth_noise(sigma)) ** 2)) for sigma in (8, 12))
    noise = sum(10 * np.sqrt(sigma) * make_smooth_noise(sigma) for sigma in (1, 2, 4, 8, 16))
    return 1500 + noise + 130 * strands


def save_image(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    assert cv2.imwrite(str(path), pixels * np.uint8(255) if pixels.dtype == bool else pixels)
    return path


def make_dicom(pixels, path=None, **attributes):
    """Return a mammogram's data set, or write it to `path` and return that. An attribute set to None is omitted."""
    dataset = Dataset()
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    dataset.set_pixel_data(pixels, "MONOCHROME2", 12 if pixels.itemsize == 2 else 8)
    defaults = {
        "SOPClassUID": uid.DigitalMammographyXRayImageStorageForPresentation,
        "StudyInstanceUID": "1.2.3",
        "SeriesInstanceUID": "1.2.3.4",
        "StudyDate": "20240131",
        "Modality": "MG",
        "PatientID": "P1",
        "PatientName": "SECRET^NAME",
        "PatientBirthDate": "19570412",
        "ImageLaterality": "L",
        "ViewPosition": "MLO",
        "PixelSpacing": [0.2, 0.2],
    }
    for keyword, value in (defaults | attributes).items():
        if value is None:
            dataset.pop(keyword, None)
        else:
            setattr(dataset, keyword, value)
    dataset.file_meta.MediaStorageSOPClassUID = dataset.get("SOPClassUID", defaults["SOPClassUID"])
    dataset.file_meta.MediaStorageSOPInstanceUID = dataset.get("SOPInstanceUID", "1.2")
    return write_dicom(dataset, path) if path else dataset


def write_dicom(dataset, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)
    return path


def make_sequence_item(**attributes):
    dataset = Dataset()
    dataset.update(attributes)
    return dataset


def save_onnx_graph(directory, nodes, constants, output_shapes):
    """Write model.onnx. Its input is called `image`, and `output_shapes` gives its outputs by name."""
    image = helper.make_tensor_value_info("image", TensorProto.FLOAT, [1, 1, "h", "w"])
    outputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name, shape in output_shapes.items()]
    initializers = [numpy_helper.from_array(np.array(value, np.float32), name) for name, value in constants.items()]
    graph = helper.make_graph(nodes, "phantom", [image], outputs, initializers)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9)
    directory.mkdir(parents=True, exist_ok=True)
    onnx.save(model, directory / "model.onnx")


def save_phantom_card(directory, task, **card_fields):
    defaults = {
        "name": "bright",
        "task": task,
        "preparation": PreprocessingConfig(intensity="display"),
        "network": {},
        "training_data": "Nothing.",
        "terms": "None.",
        "caveat": f"A stand-in {task} model.",
    }
    ModelCard(**defaults | card_fields).save(directory)
    return directory


def make_brightness_model(directory, task, level=0.62, **card_fields):
    """Write a model directory that segments every pixel brighter than `level`."""
    nodes = [
        helper.make_node("Sub", ["image", "level"], ["excess"]),
        helper.make_node("Mul", ["excess", "gain"], ["logits"]),
    ]
    save_onnx_graph(directory, nodes, {"level": level, "gain": 40}, {"logits": [1, 1, "h", "w"]})
    return save_phantom_card(directory, task, **card_fields)


def make_density_model(directory, **card_fields):
    """Write a density model whose score rises with the mean intensity of its input.

    A breast phantom without a disc is A. One central disc of radius 28 gives B, of 40 C, and of 50 D.
    """
    # Class k has the logit -sharpness * (mean - centers[k]) ** 2.
    nodes = [
        helper.make_node("GlobalAveragePool", ["image"], ["pooled"]),
        helper.make_node("Flatten", ["pooled"], ["mean"]),
        helper.make_node("Sub", ["mean", "centers"], ["difference"]),
        helper.make_node("Mul", ["difference", "difference"], ["squared"]),
        helper.make_node("Mul", ["squared", "negative_sharpness"], ["logits"]),
    ]
    constants = {"centers": [[0.259, 0.301, 0.345, 0.393]], "negative_sharpness": -1500}
    save_onnx_graph(directory, nodes, constants, {"logits": [1, 4]})
    defaults = {
        "preparation": PreprocessingConfig(intensity="display", shape=(64, 48)),
        "outputs": {"density": "class_probabilities"},
    }
    return save_phantom_card(directory, "density", **defaults | card_fields)


def read_csv_rows(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def make_labelled_dataset(directory, patients=6, views=2):
    """Write small breast phantoms with one bright disc each, and their masks. Return their manifest."""
    rng = np.random.default_rng(0)
    lines = ["image,mask,patient,density,pixel_spacing_mm"]
    for index in range(patients * views):
        spot = rng.integers(80, 160), rng.integers(30, 70), rng.integers(10, 24)
        save_image(directory / f"images/{index}.png", make_breast_phantom(spot, seed=index))
        save_image(directory / f"masks/{index}.png", make_disc_mask(*spot))
        patient_index = index // views
        lines.append(f"images/{index}.png,masks/{index}.png,p{patient_index},{patient_index % 4 + 1},0.14")
    (directory / "manifest.csv").write_text("\n".join(lines))
    return directory / "manifest.csv"


def build_cli_command(*arguments):
    return [sys.executable, "-m", "mammoseg", *map(str, arguments)]


def run_cli(*arguments):
    return subprocess.run(build_cli_command(*arguments), capture_output=True, text=True, timeout=500)


def corrupt_bytes(content, rng):
    """Return `content` truncated, or with a few bytes changed, deleted or repeated."""
    content = bytearray(content)
    offset = int(rng.integers(len(content)) * rng.random())
    match rng.integers(4):
        case 0:
            del content[offset:]
        case 1:
            for index in rng.integers(min(len(content), 1200), size=4):
                content[index] = rng.integers(256)
        case 2:
            del content[offset : offset + rng.integers(1, 30)]
        case _:
            content[offset:offset] = content[offset : offset + rng.integers(1, 60)]
    return bytes(content)
