"""cohort.html. It holds counts and short lists but no row per patient, so its size does not grow with the cohort."""

import os
from pathlib import Path
from urllib.parse import quote

from jinja2 import Environment, PackageLoader, StrictUndefined

from mammoseg import __version__
from mammoseg.cohorts.exams import FindingStatus
from mammoseg.cohorts.outliers import MIN_VIEW_RATIO, Outlier
from mammoseg.cohorts.participant_flow import ANALYSED, INCLUDED, INDEX_EXAM
from mammoseg.cohorts.sites import ResultSet
from mammoseg.cohorts.summary import CohortSummary
from mammoseg.outputs.report.page import REPORT_FILE_NAME, read_static_file


def render_page(summary: CohortSummary, result_set: ResultSet, output_directory: Path) -> str:
    """Return the page's HTML.

    Args:
        summary: The cohort's aggregates.
        result_set: The results, whose reports the listed studies link to.
        output_directory: The directory that will hold the page, to which the links are relative.
    """
    report_urls = {
        directory: _build_url((directory.path / REPORT_FILE_NAME).resolve(), output_directory.resolve())
        for directory in result_set.directories
        if (directory.path / REPORT_FILE_NAME).exists()
    }

    def get_study_url(outlier: Outlier) -> str:
        report_url = report_urls.get(result_set.get_directory(outlier.record))
        return f"{report_url}#{outlier.study_key}" if report_url else ""

    environment = Environment(
        loader=PackageLoader("mammoseg.cohorts", ""), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    environment.filters |= {"thousands": "{:,}".format, "percent": "{:.1%}".format, "study_url": get_study_url}
    return environment.get_template("page.html").render(
        summary=summary,
        flow=summary.flow,
        has_all_reports=len(report_urls) == len(result_set.directories),
        style=read_static_file("style.css"),
        version=__version__,
        retained_headings={"files": ANALYSED, "studies": INDEX_EXAM, "patients": INCLUDED},
        min_view_ratio=MIN_VIEW_RATIO,
        finding_statuses=list(FindingStatus),
    )


def _build_url(path: Path, page_directory: Path) -> str:
    """The URL is relative where possible, so that the two directories can be moved together."""
    if path.drive != page_directory.drive:
        return path.as_uri()
    return quote(os.fsencode(Path(os.path.relpath(path, page_directory)).as_posix()))
