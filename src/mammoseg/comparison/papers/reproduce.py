"""Running a paper's experiments, and writing its tables and figures."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from mammoseg.comparison.compare import ComparisonPlan, execute_comparison, plan_comparison, print_time_estimate
from mammoseg.comparison.method_scores import MethodScores, describe_conclusion
from mammoseg.comparison.papers import asp, rau_net
from mammoseg.comparison.papers.base import Protocol, Section
from mammoseg.comparison.summary import describe_data
from mammoseg.comparison.table_formats import format_markdown_table
from mammoseg.core.errors import MammosegError
from mammoseg.core.filesystem import make_absolute, sanitize_filename, write_file
from mammoseg.core.output_directory import open_output_directory
from mammoseg.core.progress import print_message
from mammoseg.core.types import PathLike
from mammoseg.training.engine.global_state import preserve_global_state

_PROTOCOL_SELECTORS = {"asp": asp.select_protocol, "rau-net": rau_net.select_protocol}
_TABLES_FILE, _FIGURES_DIRECTORY = "tables.md", "figures"


@dataclass(frozen=True)
class Reproduction:
    """The result of `reproduce`.

    Attributes:
        markdown: The text of tables.md, which covers the manifests whose runs have all finished.
        finished: False if the time budget ran out. The same call then resumes.
    """

    markdown: str
    finished: bool


def reproduce(
    paper: str,
    manifests: Sequence[PathLike],
    *,
    out: PathLike,
    seeds: int = 3,
    settings: Iterable[str] = (),
    progress: bool = True,
) -> Reproduction:
    """Run a paper's experiments at its own constants, as `mammoseg reproduce` does. The same call resumes.

    Args:
        paper: `"asp"` or `"rau-net"`.
        manifests: Tables of images and masks. Each gets its own comparison, in a subdirectory of `out`.
        out: The output directory.
        seeds: The number of repeats of every run.
        settings: Changes to the paper's recipe, such as `"training.max_minutes=60"`.
        progress: Print the time estimate and the progress to standard error.
    """
    if paper not in _PROTOCOL_SELECTORS:
        raise MammosegError(f"paper must be one of {', '.join(_PROTOCOL_SELECTORS)}, got {paper!r}")
    start_time, directory, settings = time.monotonic(), Path(out), list(settings)
    manifest_by_name = _name_manifests(manifests)
    with preserve_global_state():
        experiments = []
        for name, manifest in manifest_by_name.items():
            protocol = _PROTOCOL_SELECTORS[paper](manifest)
            print_message(f"{manifest}: the paper's {protocol.data_set} protocol ({protocol.recipe}).", show=progress)
            experiments.append(
                (protocol, _plan_experiment(protocol, manifest, directory / name, settings, seeds, progress))
            )
        print_time_estimate([plan for _, plan in experiments], progress=progress)

        names = (_TABLES_FILE, _FIGURES_DIRECTORY)
        with open_output_directory(directory, "reproduce", names) as output_directory:
            completed = []
            for protocol, plan in experiments:
                if not execute_comparison(plan, start_time, progress=progress).finished:
                    break
                completed.append((protocol, plan))
            if not completed:
                return Reproduction("", finished=False)
            with output_directory.stage_files(names) as staging_directory:
                chapters = [_write_chapter(protocol, plan, settings, staging_directory) for protocol, plan in completed]
                markdown = "\n\n".join(chapters) + "\n"
                write_file(staging_directory / _TABLES_FILE, markdown)
    return Reproduction(markdown, finished=len(completed) == len(experiments))


def _name_manifests(manifests: Sequence[PathLike]) -> dict[str, Path]:
    """Name each manifest by its directory and its stem, which is the name of its subdirectory."""
    paths = [make_absolute(manifest) for manifest in manifests]
    manifest_by_name = {sanitize_filename(f"{path.parent.name}-{path.stem}"): path for path in paths}
    if not paths or len(manifest_by_name) < len(paths):
        raise MammosegError("reproduce needs one or more manifests that differ in their file or directory names")
    return manifest_by_name


def _plan_experiment(
    protocol: Protocol, manifest: Path, directory: Path, settings: Sequence[str], seed_count: int, progress: bool
) -> ComparisonPlan:
    return plan_comparison(
        manifest,
        protocol.recipe,
        settings,
        directory,
        lambda recipe: list(dict.fromkeys(protocol.label_methods(recipe).values())),
        fold_count=protocol.fold_count,
        seed_count=seed_count,
        progress=progress,
    )


def _write_chapter(protocol: Protocol, plan: ComparisonPlan, settings: Sequence[str], directory: Path) -> str:
    """Write one manifest's figures below `directory`, and return its Markdown."""
    design, name = plan.design, plan.design.directory.name
    scores_by_label = {
        label: MethodScores.from_runs(method, design.list_reported_runs(method))
        for label, method in protocol.label_methods(design.recipe).items()
    }
    all_scores = list(scores_by_label.values())
    figure_directory = Path(_FIGURES_DIRECTORY, name)
    (directory / figure_directory).mkdir(parents=True)
    paragraphs = [f"# {name}", describe_conclusion(all_scores), describe_data(all_scores[0], plan.manifest)]
    paragraphs.append(f"The published values were measured on {protocol.data_set}.")
    if settings:
        paragraphs.append(f"These settings override the paper's: `{' '.join(settings)}`.")
    for section in protocol.build_sections(scores_by_label, directory / figure_directory):
        paragraphs += _format_section(section, figure_directory)
    return "\n\n".join(paragraphs)


def _format_section(section: Section, figure_directory: Path) -> list[str]:
    paragraphs = [f"## {section.title}"]
    if section.note:
        paragraphs.append(section.note)
    if section.table:
        paragraphs.append(format_markdown_table(section.table))
    if section.image:
        paragraphs.append(f"![{section.title}]({(figure_directory / section.image).as_posix()})")
    return paragraphs
