import json
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from phantoms import (
    make_breast_phantom,
    make_brightness_model,
    make_disc_mask,
    make_labelled_dataset,
    read_csv_rows,
    run_cli,
    save_image,
)
from scipy.stats import binomtest

import mammoseg
from mammoseg.evaluation.aggregation import estimate_metrics
from mammoseg.evaluation.image_scores import ImageScores
from mammoseg.evaluation.leakage import compute_training_digests
from mammoseg.images.io.read import read_mask
from mammoseg.inference.model_card import PostprocessingConfig
from mammoseg.tasks.measurement import run_task


@pytest.fixture
def manifest(tmp_path):
    return make_labelled_dataset(tmp_path / "data", patients=3)


@pytest.mark.slow
def test_perfect_mass_model_scores_one(manifest, models, tmp_path):
    result = mammoseg.evaluate(manifest, tmp_path / "scores", model=models["mass_model"])
    values = {name: estimate.value for name, estimate in result.metrics.items()}
    assert [values[name] for name in ("dice_pooled", "dice_mean", "lesions_found", "pixel_roc_auc")] == [1] * 4
    assert values["froc_mean_sensitivity"] == pytest.approx(1)
    assert result.metrics["lesions_found"].low == pytest.approx(binomtest(3, 3).proportion_ci().low)  # 3 patients
    assert values["false_marks_per_image"] == values["hd95_mm_mean"] == 0
    assert {column for column, _ in result.subgroups} == {"size", "density"}
    plots = {path.name for path in (tmp_path / "scores").glob("*.png")}
    assert plots == {"subgroups.png", "cases.png", "pixel_curves.png", "froc.png", "reliability.png"}


@pytest.mark.slow
def test_stored_bac_results_agree_with_ground_truth(manifest, analyze, tmp_path):
    result = mammoseg.evaluate(manifest, tmp_path / "scores", predictions=analyze(manifest).out, task="bac")
    for name in ("pm_r2", "sim_r2", "tsimx_determination", "area_mm2_r2", "grade_kappa"):
        assert result.metrics[name].value == pytest.approx(1)
    assert (tmp_path / "scores/agreement.png").exists()


@pytest.mark.slow
def test_command_scores_mask_files_and_reports_missing_ones(manifest, tmp_path):
    truths = [read_mask(manifest.parent / f"masks/{index}.png") for index in range(5)]
    shifted = [np.roll(truth, 6, axis=0) for truth in truths]
    for index, mask in enumerate(shifted):
        save_image(tmp_path / f"predictions/{index}_pred.tif", mask.astype(np.uint8))
    result = run_cli("evaluate", manifest, "--predictions", tmp_path / "predictions", "--out", tmp_path / "scores")
    assert result.returncode == 1
    assert "5.png" in result.stderr
    pooled = next(row for row in read_csv_rows(tmp_path / "scores/metrics.csv") if row["metric"] == "dice_pooled")
    assert float(pooled["value"]) == pytest.approx(np.logical_and(truths, shifted).sum() / np.sum(truths))
    assert float(pooled["low"]) < float(pooled["value"]) < float(pooled["high"])


@pytest.mark.usefixtures("skip_plots")
def test_the_test_split_is_the_default(manifest, models, tmp_path):
    header, *rows = manifest.read_text().splitlines()
    manifest.write_text(
        "\n".join([f"{header},split", *(f"{row},{'test' if ',p0,' in row else 'train'}" for row in rows)])
    )
    assert len(mammoseg.evaluate(manifest, tmp_path / "scores", model=models["mass_model"]).images) == 2
    with pytest.raises(mammoseg.MammosegError, match="one of --model"):
        mammoseg.evaluate(manifest, tmp_path / "scores")


@pytest.mark.usefixtures("skip_plots")
@pytest.mark.slow
def test_coarse_pixels_are_indeterminate_as_in_analyze(manifest, analyze, models, tmp_path):
    manifest.write_text(manifest.read_text().replace(",0.14", ",0.3"))
    scores = mammoseg.evaluate(manifest, tmp_path / "scores", model=models["bac_model"]).images
    analysed = [record.bac.burden for record in analyze(manifest, task="bac")]
    assert [(image.grade, image.measured["area_mm2"]) for image in scores] == [(b.grade, b.area_mm2) for b in analysed]
    assert {image.grade for image in scores} == {"indeterminate"}


@pytest.mark.usefixtures("skip_plots")
@pytest.mark.slow
def test_stored_results_are_graded_as_analyze_graded_them(manifest, analyze, tmp_path):
    postprocessing = PostprocessingConfig(indeterminate_below_mm2=100, sure_confidence=0.9)
    results = analyze(
        manifest, bac_model=make_brightness_model(tmp_path / "model", "bac", 0.85, decision=postprocessing)
    )
    scores = mammoseg.evaluate(manifest, tmp_path / "scores", predictions=results.out, task="bac").images
    assert {image.grade for image in scores} == {record.bac.burden.grade for record in results} == {"indeterminate"}
    assert [image.measured["pm"] for image in scores] == [record.bac.burden.pm for record in results]


@pytest.mark.usefixtures("skip_plots")
@pytest.mark.slow
def test_stored_results_are_matched_by_content(manifest, analyze, tmp_path):
    moved = shutil.copy(manifest.parent / "images/0.png", tmp_path / "renamed.png")
    same_name = save_image(tmp_path / "other/1.png", make_breast_phantom((100, 50, 20), seed=99))
    result = mammoseg.evaluate(manifest, tmp_path / "scores", predictions=analyze([moved, same_name]).out)
    assert [Path(image.image).name for image in result.images] == ["0.png"]
    values = {row["metric"]: row["value"] for row in read_csv_rows(tmp_path / "scores/metrics.csv")}
    assert (values["dice_pooled"], values["images_scored"], values["images_left_out"]) == ("1", "1", "5")


@pytest.mark.parametrize(
    ("dtype", "peak", "is_detected"),
    [("u1", 10, False), ("u1", 2, False), ("u1", 255, True), ("u2", 2600, False), ("u2", 65535, True), ("f4", 1, True)],
)
@pytest.mark.usefixtures("skip_plots")
def test_a_probability_map_has_the_scale_of_its_type(manifest, tmp_path, dtype, peak, is_detected):
    truth = read_mask(manifest.parent / "masks/0.png")
    probability = cv2.GaussianBlur(truth.astype(np.float32), (0, 0), 2)
    save_image(
        tmp_path / "predictions/0.tif",
        (probability * peak if dtype == "f4" else np.rint(probability * peak)).astype(dtype),
    )
    (scores,) = mammoseg.evaluate(manifest, tmp_path / "scores", predictions=tmp_path / "predictions").images
    assert scores.dice > 0.95 if is_detected else scores.counts[:2] == (0, 0)


@pytest.mark.usefixtures("skip_plots")
@pytest.mark.slow
def test_training_images_are_reported(manifest, analyze, tmp_path):
    digests = " ".join(compute_training_digests(manifest.parent / f"images/{index}.png" for index in range(2)))
    model = make_brightness_model(tmp_path / "model", "mass", trained_on=digests)
    for source in ({"model": model}, {"predictions": analyze(manifest, mass_model=model).out}):
        result = mammoseg.evaluate(manifest, tmp_path / "scores", **source)
        assert "TRAINED ON 2 OF THEM" in result.summary()
    without_list = make_brightness_model(tmp_path / "older", "mass")
    (without_list / "split.csv").write_text(f"image,split\n{manifest.parent}/images/3.png,train")
    assert mammoseg.evaluate(manifest, tmp_path / "scores", model=without_list).metrics["images_trained_on"].value == 1


@pytest.mark.usefixtures("skip_plots")
@pytest.mark.slow
def test_two_models_get_their_paired_difference(manifest, models, tmp_path):
    insensitive = make_brightness_model(
        tmp_path / "insensitive", "mass", decision=PostprocessingConfig(min_area_px=10**6)
    )
    out = tmp_path / "scores"
    result = mammoseg.evaluate(manifest, out, model=[models["mass_model"], insensitive])
    assert (result.metrics["dice_pooled"].value, result.second.metrics["dice_pooled"].value) == (1, 0)
    (difference,) = (row for row in read_csv_rows(out / "differences.csv") if row["metric"] == "lesions_found")
    assert [float(difference[name]) for name in ("value", "low", "high")] == [-1, -1, -1]
    assert (out / "second/metrics.csv").exists()
    mammoseg.evaluate(manifest, out, model=insensitive)
    assert not (out / "differences.csv").exists() and not (out / "second/metrics.csv").exists()


def test_models_of_different_tasks_are_refused(manifest, models, tmp_path):
    with pytest.raises(mammoseg.MammosegError, match="bac model"):
        mammoseg.evaluate(manifest, tmp_path / "scores", model=["mass", models["bac_model"]])


@pytest.mark.usefixtures("skip_plots")
def test_model_receives_the_manifests_laterality_and_view(models, tmp_path, monkeypatch):
    save_image(tmp_path / "a.png", make_breast_phantom())
    (tmp_path / "set.csv").write_text("image,laterality,view,has_mass\na.png,right,CC,0")
    headers = []

    def record_header(mammogram, *arguments):
        headers.append(mammogram.header)
        return run_task(mammogram, *arguments)

    monkeypatch.setattr("mammoseg.evaluation.scoring.run_task", record_header)
    mammoseg.evaluate(tmp_path / "set.csv", tmp_path / "scores", model=models["mass_model"])
    assert [(header.laterality, header.view) for header in headers] == [("R", "CC")]


@pytest.mark.usefixtures("skip_plots")
@pytest.mark.parametrize("task", ["mass", "bac"])
def test_ignore_mask_excludes_pixels_and_detections(models, tmp_path, task):
    lesion, ignored_spot, false_spot = (70, 40, 12), (120, 60, 10), (170, 40, 8)
    save_image(tmp_path / "a.png", make_breast_phantom(lesion, ignored_spot, false_spot))
    save_image(tmp_path / "mask.png", make_disc_mask(*lesion))
    ignore_mask = make_disc_mask(120, 60, 8) | make_disc_mask(70, 40, 5)  # It overlaps the lesion, which still counts.
    save_image(tmp_path / "ignore.png", ignore_mask)
    (tmp_path / "set.csv").write_text("image,mask,ignore_mask,spacing\na.png,mask.png,ignore.png,0.1")
    (scores,) = mammoseg.evaluate(tmp_path / "set.csv", tmp_path / "scores", model=models[f"{task}_model"]).images

    lesion_px, ignored_px = make_disc_mask(*lesion).sum(), make_disc_mask(120, 60, 8).sum()
    false_px = make_disc_mask(*false_spot).sum() + make_disc_mask(*ignored_spot).sum() - ignored_px
    assert scores.counts == (lesion_px, false_px, 0, ignore_mask.size - lesion_px - false_px - ignored_px)
    if task == "mass":
        assert len(scores.detections.false_positives) == len(scores.candidates.false_positives) == 1
    else:
        assert scores.measured["area_mm2"] == pytest.approx((lesion_px + false_px) * 0.01)


def test_scores_of_release_0_4_load_with_their_task():
    stored = """{"image": "a.png", "patient": "p", "counts": [1, 0, 0, 3], "spacing_mm": 0.1, "hd95_px": 0.0,
        "hd95_mm": 0.0, "marks": null, "candidates": null, "measured": {"pm": 1.0}, "true": {"pm": 1.0},
        "grade": "mild", "true_grade": "mild", "of_mass_free_woman": false}"""
    scores = ImageScores.model_validate_json(stored)
    assert (scores.task.name, estimate_metrics([scores])["grade_accuracy"].value) == ("bac", 1)
    assert json.loads(scores.model_dump_json()).items() >= json.loads(stored).items()
