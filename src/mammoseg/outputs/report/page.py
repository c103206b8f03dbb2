"""report.html: a page that opens from disk. It contains the study index, and loads a study's details on demand."""

import base64
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from importlib.resources import files
from importlib.resources.abc import Traversable
from pathlib import Path

from mammoseg import __version__
from mammoseg.core.filesystem import compute_digest, write_file
from mammoseg.outputs.masks import is_nonempty_file
from mammoseg.outputs.report.payload import serialize_study, serialize_task
from mammoseg.outputs.report.study_index import StudyFlag, StudyIndexBuilder, dump_inline_json
from mammoseg.results.store import RecordStore
from mammoseg.studies.reviewed import ReviewedStudy
from mammoseg.studies.study import Study
from mammoseg.tasks.registry import TASKS

REPORT_FILE_NAME = "report.html"
_SHARED_SCRIPTS = ("common", "listing", "cohort", "pixels", "pane", "hanging", "findings", "summary", "study", "main")
_IMAGES_PER_PART = 1000
_COMPRESSION_LEVEL = 3


@dataclass(frozen=True)
class PageScripts:
    """The JavaScript that makes a page the report or the review page."""

    scripts: Sequence[Traversable]  # appended to the shared scripts, with which they form the page's entry module
    module_directories: dict[str, Traversable]  # more ES modules, by the prefix of their import specifiers


def read_static_file(name: str) -> str:
    """Return the text of one of the report's scripts, style sheets or templates.

    Args:
        name: The file's name in `static/`.
    """
    return _get_static_directory().joinpath(name).read_text(encoding="utf-8")


class StudyDetailsWriter:
    """Divides the studies' details into parts. The page contains the first, and each other is a file in `pictures/`.

    Args:
        results_directory: The results directory.
    """

    def __init__(self, results_directory: Path) -> None:
        self.results_directory = results_directory
        self.files: list[str] = []  # the files that were written, relative to `results_directory`
        self._first_part: list[str] = []
        self._current_part = self._first_part
        self._part_index = 0
        self._image_count = 0

    def add(self, study: Study, review: ReviewedStudy | None) -> int:
        """Add a study, and return the index of its part.

        Args:
            study: The automatic study.
            review: The reviewed study, if a reader has worked on it.
        """
        if self._image_count >= _IMAGES_PER_PART:
            self._write_current_part()
            self._current_part = []
            self._part_index += 1
            self._image_count = 0
        self._current_part.append(dump_inline_json(serialize_study(study, review)))
        self._image_count += len(study.all_records)
        return self._part_index

    def finish(self, search_index: bytes) -> list[str]:
        """Write the last part, and return the chunks of the JSON by which the page finds all parts.

        Args:
            search_index: The deflated search index. It gets a file of its own if there are several parts.
        """
        self._write_current_part()
        if self._part_index:
            part_files = list(self.files)
            header = {"parts": part_files, "words_file": self._write_script(search_index)}
        else:
            header = {"words": zlib.decompress(search_index).decode()}
        return [dump_inline_json(header).removesuffix("}"), ',"first":[', ",".join(self._first_part), "]}"]

    def _write_current_part(self) -> None:
        if self._part_index:
            self._write_script(zlib.compress(f"[{','.join(self._current_part)}]".encode(), _COMPRESSION_LEVEL))

    def _write_script(self, deflated: bytes) -> str:
        """A script is the only kind of data file that a page opened from disk may load."""
        text = base64.b64encode(deflated).decode()
        name = f"pictures/report-{compute_digest(text)}.js"
        if not is_nonempty_file(self.results_directory / name):
            write_file(self.results_directory / name, f'fileLoaded("{name}","{text}")\n')
        self.files.append(name)
        return name


def write_report(path: Path, store: RecordStore, index: StudyIndexBuilder, details: StudyDetailsWriter) -> None:
    """Write the report.

    Args:
        path: The file to write.
        store: The records of the results directory.
        index: The index, with every study and unanalysed file added.
        details: The details, with every study added.
    """
    index.update_key_history(store)
    source_json = details.finish(index.get_search_index())
    scripts = PageScripts([_get_static_directory() / "stored.js"], {})
    with path.open("w", encoding="utf-8") as file:
        file.writelines(render_page(store, index.iter_json(), source_json, scripts))


def render_page(
    store: RecordStore,
    index_json: Iterable[str],
    source_json: Iterable[str],
    scripts: PageScripts,
    *,
    reader: str | None = None,
) -> Iterator[str]:
    """Return the HTML of the report or of the review page, in chunks.

    Args:
        store: The records of the results directory.
        index_json: Chunks of the study index.
        source_json: Chunks of the JSON that `scripts` read.
        scripts: The scripts that load studies and start the page.
        reader: The reader's name, for the review page.
    """
    from jinja2 import Environment, PackageLoader

    static_directory = _get_static_directory()
    script_files = [*(static_directory / f"{name}.js" for name in _SHARED_SCRIPTS), *scripts.scripts]
    import_map = _build_import_map({"#report": static_directory / "modules", **scripts.module_directories})
    definitions = {
        "tasks": [serialize_task(task) for task in TASKS.values()],
        "flags": {flag.name: flag.value for flag in StudyFlag},
    }
    cards = (store.read_model_card(task, model) for task, model in store.get_model_ids() if task in TASKS)
    environment = Environment(loader=PackageLoader("mammoseg.outputs.report", "static"), autoescape=True)
    return environment.get_template("page.html").generate(
        data={"names": [dump_inline_json(definitions)], "listing": index_json, "extra": source_json},
        import_map=dump_inline_json(import_map),
        script="\n".join(file.read_text(encoding="utf-8") for file in script_files),
        style=read_static_file("style.css") + read_static_file("viewer.css"),
        cards=[card for card in cards if card],
        tasks=TASKS,
        reader=reader,
        version=__version__,
    )


def _get_static_directory() -> Traversable:
    return files("mammoseg.outputs.report") / "static"


def _build_import_map(directories: dict[str, Traversable]) -> dict[str, dict[str, str]]:
    """Map each module's specifier to a data URL, since a page opened from disk may not import a file."""
    imports = {}
    for prefix, directory in directories.items():
        for file in sorted(directory.iterdir(), key=lambda file: file.name):
            if file.name.endswith(".js"):
                encoded = base64.b64encode(file.read_bytes()).decode()
                imports[f"{prefix}/{file.name}"] = f"data:text/javascript;charset=utf-8;base64,{encoded}"
    return {"imports": imports}
