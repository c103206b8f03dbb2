"""The Python API for one image."""

import cv2
import numpy as np
import pydicom
import pytest
from phantoms import make_breast_phantom, make_brightness_model, make_dicom, read_csv_rows, save_image

import mammoseg
from mammoseg.analysis.predict import predict_all
from mammoseg.images.io.raster import decode_raster
from mammoseg.inference.model import load_model

SPOTS = (80, 40, 12), (160, 60, 20)


@pytest.fixture
def models_by_task(models, density_model):
    return {"mass": models["mass_model"], "bac": models["bac_model"], "density": density_model}


def decode_png(content):
    return cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_COLOR).astype(int)


@pytest.mark.parametrize("task", ["mass", "bac"])
@pytest.mark.parametrize("input_type", ["array", "data set", "path"])
def test_prediction_equals_the_analysis_of_the_file(analyze, models, tmp_path, task, input_type):
    pixels = make_breast_phantom(*SPOTS)
    if input_type == "data set":
        path = make_dicom(4095 - pixels, tmp_path / "a.dcm", PhotometricInterpretation="MONOCHROME1")
        image, spacing_mm = pydicom.dcmread(path), None
    else:
        path = save_image(tmp_path / "a.png", pixels)
        image, spacing_mm = (pixels if input_type == "array" else path), 0.2
    prediction = mammoseg.predict(image, task=task, spacing_mm=spacing_mm, model=models[f"{task}_model"])

    (record,) = results = analyze(path, pixel_spacing=0.2, probabilities=True, report=False)
    stored = record.results[task]
    assert prediction.mask.any()
    assert np.array_equal(prediction.mask, decode_raster(results.out / stored.mask) > 0)
    assert prediction.figures == prediction.task.get_image_row(stored)
    assert prediction.findings == prediction.task.get_findings(stored)
    assert (prediction.result.model, prediction.result.caveat) == (stored.model, stored.caveat)
    (row,) = read_csv_rows(results.out / "images.csv")
    exported = decode_raster(results.out / row[f"{task}_probabilities"]) / 65535
    assert np.abs(exported - prediction.probability).max() <= 1 / 65535


def test_arrays_of_any_common_layout_give_the_same_mask(models):
    gray = (make_breast_phantom(*SPOTS) // 16).astype(np.uint8)
    rgb = np.dstack([gray] * 3)
    arrays = gray / 255, gray.astype(np.int64), gray[None, None], rgb, rgb.T.swapaxes(1, 2), gray.astype(">u2")
    expected = mammoseg.predict(gray, model=models["mass_model"])
    assert len(expected.masses) == 2
    assert expected.burden is None
    for array in arrays:
        assert np.array_equal(mammoseg.predict(array, model=models["mass_model"]).mask, expected.mask)


def test_data_set_needs_no_file_meta_and_is_not_modified(models):
    dataset = make_dicom(make_breast_phantom(SPOTS[0]))
    del dataset.file_meta
    overridden = mammoseg.predict(dataset, "bac", [0.1, 0.1], model=models["bac_model"])
    from_header = mammoseg.predict(dataset, "bac", model=models["bac_model"])
    assert from_header.burden.area_mm2 == pytest.approx(4 * overridden.burden.area_mm2)
    assert not hasattr(dataset, "file_meta")


@pytest.mark.parametrize(
    ("image", "options", "reason"),
    [
        (make_breast_phantom(), {"task": "bac"}, "no pixel spacing"),
        (make_breast_phantom(), {"spacing_mm": 70}, "impossible"),
        (make_breast_phantom(), {"spacing_mm": float("nan")}, "impossible"),
        (make_breast_phantom(), {"task": "asymmetry"}, "task must be one of mass, bac"),
        (np.zeros((5, 90, 90)), {}, "shape"),
        (np.zeros((0, 90)), {}, "too small"),
        (np.full((90, 90), np.nan), {}, "not numbers"),
        (None, {}, "array of numbers"),
        (make_dicom(make_breast_phantom(), PresentationIntentType="FOR PROCESSING"), {}, "FOR PROCESSING"),
    ],
)
def test_unmeasurable_input_raises(image, options, reason):
    with pytest.raises(mammoseg.MammosegError, match=reason):
        mammoseg.predict(image, **options)


def test_display_shows_the_contours_and_names_the_tasks_that_did_not_run(models):
    prediction = mammoseg.predict(make_breast_phantom(*SPOTS), model=models["mass_model"])
    assert "Masses detected: 2; task run: mass; not run: bac, density" in repr(prediction)
    displayed = decode_png(prediction._repr_png_())
    is_orange = displayed[..., 2] - displayed[..., 0] > 150
    assert is_orange.sum() > 100
    caption_area = displayed[len(prediction.picture()) :]
    assert caption_area.max() > 200


def test_predict_all_equals_predict_for_each_task(models_by_task):
    image = make_breast_phantom(*SPOTS)
    predictions = predict_all(image, 0.2, models=models_by_task)
    assert list(predictions) == ["mass", "bac", "density"]
    for task, model in models_by_task.items():
        assert predictions[task].result == mammoseg.predict(image, task, 0.2, model=model).result
    assert {"mass_count", "bac_grade", "density_category"} <= predictions.figures.keys()
    assert "tasks run: mass, bac, density" in repr(predictions)
    assert decode_png(predictions._repr_png_()).any()


def test_predict_all_reports_a_task_that_needs_a_pixel_spacing(models_by_task):
    predictions = predict_all(make_breast_phantom(*SPOTS), models=models_by_task)
    assert list(predictions) == ["mass", "density"]
    assert "bac" not in predictions
    assert "bac_grade" not in predictions.figures
    assert "BAC not measured: the image has no pixel spacing" in repr(predictions)
    with pytest.raises(KeyError, match="spacing_mm"):
        predictions["bac"]


def test_rewritten_model_is_loaded_again(tmp_path):
    for level, expected_count in ((0.62, 2), (2, 0)):
        model = make_brightness_model(tmp_path / "model", "mass", level)
        assert len(mammoseg.predict(make_breast_phantom(*SPOTS), model=model).masses) == expected_count


def test_probability_map_requested_later_is_complete_and_retained(analyze, models, network_runs, tmp_path):
    path = make_dicom(make_breast_phantom(*SPOTS), tmp_path / "a.dcm")
    analyze(path, task="bac")
    (record,) = results = analyze(path, task="bac", probabilities=True)
    network_runs.clear()
    (regraded,) = analyze(path, task="bac", bac_bands=(1, 2))
    assert regraded.bac.probability_png == record.bac.probability_png
    assert not network_runs
    expected = mammoseg.predict(path, "bac", model=models["bac_model"]).probability
    assert np.abs(decode_raster(results.out / record.bac.probability_png) / 65535 - expected).max() <= 1 / 65535


@pytest.mark.slow
@pytest.mark.parametrize("task", ["mass", "bac"])
def test_bundled_network_in_pytorch_equals_its_onnx_export(task):
    torch = pytest.importorskip("torch")
    preprocessed = mammoseg.network_input(make_breast_phantom(*SPOTS), task, spacing_mm=0.2)
    patch = np.ascontiguousarray(preprocessed.pixels[64:192, :128])
    logits = mammoseg.load_network(task)(torch.from_numpy(patch)[None, None])
    assert logits.requires_grad
    assert np.abs(logits.detach().numpy()[0, 0] - load_model(task).session.run(patch)).max() < 0.2
