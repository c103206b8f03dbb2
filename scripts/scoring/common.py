"""Running `analyze` on labelled cases, and turning estimates into the metrics of a model card."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import mammoseg
from mammoseg.datasets.manifest import Case, write_manifest
from mammoseg.evaluation.image_scores import ImageScores
from mammoseg.inference.model_card import ReportedMetric
from mammoseg.metrics.bootstrap import Estimate


def analyze_cases(cases: Sequence[Case], task: str, model: Path, directory: Path, **options: Any) -> mammoseg.Results:
    """Analyse `cases` into `directory`, with each patient's images as one study. Exits if one is not analysed."""
    manifest = directory / "manifest.csv"
    write_manifest(manifest, [replace(case, study=case.patient) for case in cases])
    options[f"{task}_model"] = model
    results = mammoseg.analyze(manifest, directory / "results", task=task, report=False, progress=True, **options)
    for record in results:
        if record.status != "ok":
            raise SystemExit(f"{record.image}: {record.message}")
    return results


def score_results(task: str, directory: Path) -> list[ImageScores]:
    """Score what `analyze_cases` last wrote in `directory` against its manifest."""
    evaluation = mammoseg.evaluate(
        directory / "manifest.csv",
        directory / "scores",
        predictions=directory / "results",
        task=task,
        split="all",
        by=["view"],
    )
    return list(evaluation.images)


def report_estimates(
    data: str, estimates: Mapping[str, Estimate], names: Iterable[str] | None = None
) -> Iterator[ReportedMetric]:
    """Yield a card entry for each of `names` (by default all) that is defined. `data` is `Table: row (source)`."""
    for name in estimates if names is None else names:
        estimate = estimates.get(name)
        if estimate is None or math.isnan(estimate.value):
            continue
        interval = None if math.isnan(estimate.low) else (round(estimate.low, 4), round(estimate.high, 4))
        yield ReportedMetric(data=data, metric=name, value=round(estimate.value, 4), interval=interval)
