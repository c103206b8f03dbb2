import json
from types import SimpleNamespace

import numpy as np
import pytest
from phantoms import read_csv_rows

import mammoseg
from mammoseg.cli.common import split_comma_list
from mammoseg.comparison.method import Method
from mammoseg.comparison.method_scores import MethodScores, describe_conclusion, estimate_dice_differences
from mammoseg.comparison.run import RunResult
from mammoseg.comparison.seed_variance import add_seed_variance
from mammoseg.evaluation.image_scores import ImageScores
from mammoseg.metrics.bootstrap import compute_bootstrap_estimates

SMALL_SETTINGS = [
    "preparation.shape=[48,48]",
    "network.width=4",
    "network.levels=2",
    "training.epochs=6",
    "training.batch_size=1",
    "training.learning_rate=0.02",
]


@pytest.mark.slow
def test_comparison_is_stopped_resumed_and_extended(manifest, tmp_path):
    out = tmp_path / "study"

    def compare(losses, *settings):
        return mammoseg.compare(
            manifest,
            recipe="asp-inbreast",
            out=out,
            losses=losses,
            networks=["unet"],
            folds=2,
            settings=[*SMALL_SETTINGS, *settings],
        )

    def read_result_times():
        return {path: path.stat().st_mtime_ns for path in out.rglob("result.json")}

    assert not compare(["hybrid", "d-asp"], "training.max_minutes=1e-9").finished
    assert compare(["hybrid", "d-asp"]).finished
    before = read_result_times()
    compare(["cr-asp:clusters=3", "hybrid:dice_weight=1"])
    assert len(before) == 4
    assert before.items() < read_result_times().items()

    baseline, other, _, duplicate = rows = read_csv_rows(out / "summary.csv")
    assert [row["loss"] for row in rows] == ["hybrid", "d-asp", "cr-asp:clusters=3", "hybrid:dice_weight=1"]
    assert "12 test images of 6 patients" in baseline["data"]
    assert float(baseline["dice_pooled"]) > 0.3
    difference = float(other["dice_pooled"]) - float(baseline["dice_pooled"])
    assert float(other["dice_pooled_difference"]) == pytest.approx(difference)
    # The same method under another name has the same splits, weights and batches, so its scores are identical.
    assert float(duplicate["dice_mean_difference_low"]) == float(duplicate["dice_mean_difference_high"]) == 0
    assert r"dice\_weight" in (out / "summary.tex").read_text()
    assert "images, 2 patients" in (out / "comparison.html").read_text()
    assert "example-0.png" in (out / "comparison.html").read_text()

    with pytest.raises(mammoseg.MammosegError, match=r"other settings \(training.epochs\)"):
        compare(["hybrid"], "training.epochs=2")
    with pytest.raises(mammoseg.MammosegError, match="qr-asp"):
        compare(["hybird"])


@pytest.mark.slow
def test_each_fold_selects_from_the_grid_by_its_own_validation_images(manifest, tmp_path):
    # With this weight on the masses' pixels, the first candidate predicts no foreground.
    (loss,) = split_comma_list("bce:pos_weight=1e-6|3")
    settings = [*SMALL_SETTINGS, "network.name=unet", "training.epochs=4", "training.precision=fp32"]
    comparison = mammoseg.compare(
        manifest, recipe="asp-inbreast", out=tmp_path, losses=[loss], folds=2, seeds=2, settings=settings
    )
    reported = [(run.method.loss, run.fold, run.seed) for run in comparison.runs[f"unet, {loss}"]]
    assert reported == [("bce:pos_weight=3", fold, seed) for seed in (0, 1) for fold in (0, 1)]
    assert len(list(tmp_path.rglob("result.json"))) == 6
    (row,) = comparison.rows
    assert row["chosen"] == "unet, bce:pos_weight=3; unet, bce:pos_weight=3"
    assert "cover patients and seeds" in row["data"]
    results = [json.loads(path.read_bytes()) for path in tmp_path.glob("runs/*weight_3-*/*/result.json")]
    tp, fp, fn, _ = np.sum([image["counts"] for result in results for image in result["images"]], axis=0)
    assert row["dice_pooled"] == pytest.approx(2 * tp / (2 * tp + fp + fn))
    assert {group["column"] for group in read_csv_rows(tmp_path / "subgroups.csv")} == {"size", "density"}


def test_list_in_an_option_is_not_split_into_methods():
    assert split_comma_list("focal, sr-asp:gammas=[1,2]|[2,4],hybrid") == [
        "focal",
        "sr-asp:gammas=[1,2]|[2,4]",
        "hybrid",
    ]


@pytest.mark.parametrize("seed_sd", [0.0, 1.0])
@pytest.mark.slow
def test_intervals_cover_the_truth_whether_patients_or_seeds_vary_more(seed_sd):
    rng, patients, seeds = np.random.default_rng(0), np.tile(np.arange(30), 3), np.repeat(np.arange(3), 30)
    covered = []
    for _ in range(100):
        values = rng.normal(size=30)[patients] + rng.normal(0, seed_sd, 3)[seeds] + rng.normal(0, 0.3, 90)

        def compute_mean(indices, values=values):
            return {"mean": values[indices].mean()}

        patients_only = compute_bootstrap_estimates(compute_mean, patients.astype(str), resample_count=100)
        covered.append(
            [
                estimates["mean"].low < 0 < estimates["mean"].high
                for estimates in (patients_only, add_seed_variance(patients_only, compute_mean, seeds))
            ]
        )
    by_patients, by_both = np.mean(covered, axis=0)
    assert by_both >= 0.88
    assert (by_patients > 0.8) == (seed_sd == 0)


def make_scores(loss, dice_values):
    """A method whose test images, one for each patient, have these Dice values under each of two seeds."""
    images = [
        ImageScores(image=f"{index}.png", patient=f"p{index}", counts=(hits, 1000 - hits, 1000 - hits, 10**5))
        for index, hits in enumerate(np.rint(1000 * np.array(dice_values)).astype(int).tolist())
    ]
    result = RunResult(history=[], train_seconds=1, test_seconds=1, images=images)
    runs = [SimpleNamespace(seed=seed) for seed in (0, 1)]
    return MethodScores(Method(network="unet", loss=loss), runs, [result, result])


BASELINE_DICE = np.linspace(0.3, 0.7, 20)
ALTERNATING = np.resize([0.1, -0.1], 20)


@pytest.mark.parametrize(
    ("dice_by_loss", "expected_start"),
    [
        ({"a": BASELINE_DICE, "b": BASELINE_DICE + 0.2, "c": BASELINE_DICE + 0.1}, "“unet, b” won"),
        ({"a": BASELINE_DICE + 0.2, "b": BASELINE_DICE}, "“unet, a” won"),
        ({"a": BASELINE_DICE, "b": BASELINE_DICE + ALTERNATING}, "No method won: none has"),
        ({"a": BASELINE_DICE, "b": BASELINE_DICE + 0.2, "c": BASELINE_DICE + 0.2 + ALTERNATING}, "No single method"),
        ({"a": np.zeros(20), "b": np.zeros(20)}, "Nothing was learned"),
        ({"a": [0.2, 0.3], "b": [0.8, 0.9]}, "No method won: fewer than 5 test patients"),
        ({"a": BASELINE_DICE}, "Only “unet, a”"),
    ],
)
def test_conclusion_names_the_known_winner(dice_by_loss, expected_start):
    all_scores = [make_scores(loss, dice_values) for loss, dice_values in dice_by_loss.items()]
    assert describe_conclusion(all_scores).startswith(expected_start)


@pytest.mark.parametrize(("first", "second"), [([0.2, 0.3], [0.8, 0.9]), ([0] * 20, [0] * 20)])
def test_no_interval_from_two_patients_or_from_all_zero_dice(first, second):
    baseline = make_scores("a", first)
    difference = estimate_dice_differences(make_scores("b", second), baseline, baseline.all_indices)
    assert difference["dice_mean_difference"].value == pytest.approx(np.mean(second) - np.mean(first))
    assert np.isnan(difference["dice_mean_difference"].low)
