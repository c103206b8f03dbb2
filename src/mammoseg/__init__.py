"""Segment breast masses, and measure breast arterial calcification, in mammograms.

Names are imported on first use, so that `mammoseg.losses` loads no DICOM library and analysis no PyTorch.
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from mammoseg.core.errors import MammosegError, get_install_hint

if TYPE_CHECKING:
    from mammoseg.adaptation.adapt import adapt
    from mammoseg.analysis.analyze import Results, analyze
    from mammoseg.analysis.predict import Prediction, Predictions, network_input, predict, predict_all
    from mammoseg.cohorts.describe import cohort
    from mammoseg.comparison.compare import compare
    from mammoseg.comparison.papers.reproduce import reproduce
    from mammoseg.evaluation.evaluate import evaluate
    from mammoseg.exports.export import export
    from mammoseg.results.record import Record
    from mammoseg.tasks.base import Task
    from mammoseg.training.builders import load_network
    from mammoseg.training.train import train
    from mammoseg.validation.validate import validate

# ONNX Runtime reads this once, when it is imported. Without it, it stores a device id and uploads usage events.
# It is set here so that it precedes every import of ONNX Runtime, and so that child processes inherit it.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

__version__ = "0.5.0"
__all__ = [
    "MammosegError",
    "Prediction",
    "Predictions",
    "Record",
    "Results",
    "Task",
    "adapt",
    "analyze",
    "cohort",
    "compare",
    "evaluate",
    "export",
    "load_network",
    "network_input",
    "predict",
    "predict_all",
    "reproduce",
    "train",
    "validate",
]

_MODULE_BY_NAME = {
    "Prediction": "analysis.predict",
    "Predictions": "analysis.predict",
    "Record": "results.record",
    "Results": "analysis.analyze",
    "Task": "tasks.base",
    "adapt": "adaptation.adapt",
    "analyze": "analysis.analyze",
    "cohort": "cohorts.describe",
    "compare": "comparison.compare",
    "evaluate": "evaluation.evaluate",
    "export": "exports.export",
    "load_network": "training.builders",
    "network_input": "analysis.predict",
    "predict": "analysis.predict",
    "predict_all": "analysis.predict",
    "reproduce": "comparison.papers.reproduce",
    "train": "training.train",
    "validate": "validation.validate",
}


def __getattr__(name: str) -> Any:
    if name == "losses":
        return import_module("mammoseg.losses")
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module 'mammoseg' has no attribute {name!r}")
    try:
        return getattr(import_module(f"mammoseg.{_MODULE_BY_NAME[name]}"), name)
    except ModuleNotFoundError as error:
        error.add_note(get_install_hint(error))
        raise


def __dir__() -> list[str]:
    return sorted([*__all__, "__version__", "losses"])
