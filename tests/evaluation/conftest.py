from unittest.mock import Mock

import pytest


@pytest.fixture
def skip_plots(monkeypatch):
    """Skip drawing, which takes most of the time of a small evaluation."""
    monkeypatch.setattr("mammoseg.evaluation.report.plots", Mock())
    monkeypatch.setattr("mammoseg.evaluation.report.save_contact_sheet", Mock())


@pytest.fixture(autouse=True)
def short_bootstrap(monkeypatch):
    monkeypatch.setattr("mammoseg.metrics.bootstrap.RESAMPLE_COUNT", 100)
