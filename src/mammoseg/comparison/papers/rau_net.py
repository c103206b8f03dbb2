"""The experiments of the RAU-Net paper. Its overlap metrics are means over images."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from mammoseg.comparison.method import Method
from mammoseg.comparison.method_scores import MethodScores
from mammoseg.comparison.papers.base import Protocol, Section, format_percentage
from mammoseg.evaluation.plots import plot_pixel_curves
from mammoseg.tasks.bac.grades import BAC_SCALE
from mammoseg.training.recipe import Recipe

_RAU_NET = "RAU-Net"
_NETWORK_BY_LABEL = {"U-Net": "unet", "AttU-Net": "attu-net", "R2U-Net": "r2u-net", _RAU_NET: "rau-net"}
_LOSS_BY_LABEL = {"RAU-Net, BCE": "bce", "RAU-Net, MSE": "mse", "RAU-Net, Dice": "dice"}
_HEADING_BY_METRIC = {
    "accuracy_mean": "Accuracy",
    "sensitivity_mean": "Sensitivity",
    "precision_mean": "Precision",
    "dice_mean": "F1",
    "jaccard_mean": "Jaccard",
}
_HEADING_BY_SCORE = {"pm": "PM", "am": "AM", "sim": "SIM", "tamx": "TAMx", "tsimx": "TSIMx"}

# The values that the paper's text gives.
_PUBLISHED_PERCENTAGES = (99.89, 69.61, 68.39, 66.58, 59.55)  # RAU-Net's, in the order of `_HEADING_BY_METRIC`
_PUBLISHED_R2 = {"tamx": "0.83"}
_PUBLISHED_AUC = {"U-Net": "0.59", "AttU-Net": "0.75", "R2U-Net": "0.87", _RAU_NET: "0.96"}
_PUBLISHED_SECONDS = {_RAU_NET: "589; 191 for 144 test images"}


def select_protocol(manifest: Path) -> Protocol:
    """Return the paper's protocol, which is the same for any `manifest`: its split, or a tenth for testing."""
    return Protocol("BacSeg", "rau-net", None, _label_methods, _build_sections)


def _label_methods(recipe: Recipe) -> dict[str, Method]:
    methods = {label: Method(network=network, loss=recipe.loss.name) for label, network in _NETWORK_BY_LABEL.items()}
    return methods | {label: Method(network="rau-net", loss=loss) for label, loss in _LOSS_BY_LABEL.items()}


def _build_sections(scores_by_label: Mapping[str, MethodScores], directory: Path) -> list[Section]:
    rau_net, note = scores_by_label[_RAU_NET], "Percent, as means over images."
    histograms = {label: scores_by_label[label].read_histogram() for label in _NETWORK_BY_LABEL}
    plot_pixel_curves(directory / "figure-10.png", histograms, "Test pixels")
    auc_table = [["Network", "Pixel AUC", "Published"]]
    for label, histogram in histograms.items():
        auc_table.append([label, f"{histogram.compute_curve_areas()['pixel_roc_auc']:.3f}", _PUBLISHED_AUC[label]])
    return [
        Section("Table 3: networks", _build_overlap_table(list(_NETWORK_BY_LABEL), scores_by_label), note=note),
        Section("Table 4: losses", _build_overlap_table([*_LOSS_BY_LABEL, _RAU_NET], scores_by_label), note=note),
        Section("Table 5: agreement of RAU-Net's BAC scores with the ground truth's", _build_r2_table(rau_net)),
        Section(
            "Table 6: RAU-Net's BAC scores by stage",
            _build_stage_table(rau_net),
            note="Means of the predicted scores, and in brackets the ground truth's. The paper's text gives no "
            "thresholds, so the stage is the ground-truth area's grade, which needs a pixel spacing.",
        ),
        Section("Table 7: time", _build_time_table(scores_by_label), note="The paper's hardware differs."),
        Section("Figure 10: ROC curves", auc_table, image="figure-10.png"),
    ]


def _build_overlap_table(labels: Sequence[str], scores_by_label: Mapping[str, MethodScores]) -> list[list[str]]:
    table = [["Method", *_HEADING_BY_METRIC.values()]]
    for label in labels:
        table.append([label, *(format_percentage(scores_by_label[label], metric) for metric in _HEADING_BY_METRIC)])
    table.append([f"{_RAU_NET}, published", *(f"{value:.2f}" for value in _PUBLISHED_PERCENTAGES)])
    return table


def _build_r2_table(scores: MethodScores) -> list[list[str]]:
    table = [["Score", "Squared correlation", "Published", "Coefficient of determination"]]
    for name, heading in _HEADING_BY_SCORE.items():
        r2, determination = scores.metrics[f"{name}_r2"], scores.metrics[f"{name}_determination"]
        table.append([heading, f"{r2:.2f}", _PUBLISHED_R2.get(name, ""), f"{determination:.2f}"])
    return table


def _build_stage_table(scores: MethodScores) -> list[list[str]]:
    table = [["Stage", "Images", *_HEADING_BY_SCORE.values()]]
    for label in BAC_SCALE.labels:
        images = [image for image in scores.images if image.true_grade == label]
        row = [label, str(len({image.image for image in images}))]
        for name in _HEADING_BY_SCORE:
            if images:
                predicted_mean = np.mean([image.measured[name] for image in images])
                row.append(f"{predicted_mean:,.0f} ({np.mean([image.true[name] for image in images]):,.0f})")
            else:
                row.append("")
        table.append(row)
    return table


def _build_time_table(scores_by_label: Mapping[str, MethodScores]) -> list[list[str]]:
    table = [["Network", "Training, s per epoch", "Test, s per image", "Published, s"]]
    for label in _NETWORK_BY_LABEL:
        results = scores_by_label[label].results
        epoch_seconds = np.mean([result.train_seconds / len(result.history) for result in results])
        test_seconds = np.mean([result.test_seconds for result in results])
        table.append([label, f"{epoch_seconds:.1f}", f"{test_seconds:.3f}", _PUBLISHED_SECONDS.get(label, "")])
    return table
