"""Opening one or several results directories as one cohort. `cohort`, `export` and `validate` start here."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from mammoseg.cohorts.site_merging import MergedReadStore, MergeResult, merge_stores
from mammoseg.core.errors import MammosegError
from mammoseg.core.types import PathLike
from mammoseg.inference.model_card import ModelCard
from mammoseg.results.annotations import ReadStore
from mammoseg.results.record import Record
from mammoseg.results.store import RecordStore, open_store_readonly, open_temporary_store
from mammoseg.studies.repository import StudyRepository
from mammoseg.studies.study import Study


@dataclass(frozen=True)
class ResultsDirectory:
    """One results directory, and the name of its site."""

    path: Path
    site: str


@dataclass(frozen=True)
class ResultSet:
    """A snapshot of one or several results directories. Use `open_result_set` to get one.

    Attributes:
        directories: The directories, in the user's order.
        repository: The records and studies of all of them, in which a shared image counts once.
        reads: The readers' work in all of them.
        has_site_column: Whether there are several directories, or the user named the site.
    """

    directories: tuple[ResultsDirectory, ...]
    repository: StudyRepository
    reads: ReadStore
    has_site_column: bool
    _directory_stores: Sequence[RecordStore]
    _merge_result: MergeResult

    @property
    def store(self) -> RecordStore:
        """The index of all the records."""
        return self.repository.store

    @property
    def notes(self) -> list[str]:
        """Sentences on what the directories share, for the user."""
        merge = self._merge_result
        counts_by_sentence = {
            "Patients who are in several results directories, each counted once": merge.merged_patient_count,
            "Images that are in several results directories, each counted once": merge.duplicate_image_count,
            "Patient ids that denote different patients in different results directories, and were kept apart": (
                merge.separated_id_count
            ),
        }
        return [f"{sentence}: {count:,}." for sentence, count in counts_by_sentence.items() if count]

    def get_directory(self, record: Record) -> ResultsDirectory:
        """Return the directory that holds the output files of `record`."""
        return self.directories[self._merge_result.directory_indices.get(record.name, 0)]

    def get_site(self, study: Study) -> str:
        """Return the site of `study`. If several directories have its images, that is the first one's."""
        return self.get_directory((study.records or study.all_records)[0]).site

    def get_card(self, task: str, model: str) -> ModelCard | None:
        """Return the stored card of a model, or None if no directory has it.

        Args:
            task: The task's name.
            model: The model id.
        """
        cards = (store.read_model_card(task, model) for store in self._directory_stores)
        return next(filter(None, cards), None)

    def get_patient_ids(self) -> list[str]:
        """Return every patient id that is no placeholder."""
        return list(self.get_group_keys_by_patient_id())

    def get_group_keys_by_patient_id(self) -> dict[str, str]:
        """Return the `Record.group_key` of every patient id that is no placeholder."""
        group_keys = {}
        for group_key in self.store.get_group_keys(start=0):
            kind, _, patient_id = group_key.partition(" ")
            if kind == "patient":
                group_keys[patient_id] = group_key
        return group_keys


def list_results_paths(results: PathLike | Sequence[PathLike]) -> list[Path]:
    """Return the `results` argument of a public function as a list of paths.

    Args:
        results: One results directory, or several.
    """
    paths = [Path(results)] if isinstance(results, str | os.PathLike) else [Path(path) for path in results]
    if not paths:
        raise MammosegError("results must name at least one results directory")
    return paths


@contextmanager
def open_result_set(results: PathLike | Sequence[PathLike], sites: str | Sequence[str] = ()) -> Iterator[ResultSet]:
    """Yield a snapshot of results directories. It changes nothing in them, and does not block a running `analyze`.

    Args:
        results: One results directory, or several.
        sites: One site name for each directory. Directories with the same name share their patient ids, and those
            with different names do not. By default the headers decide, and a site is named after its directory.
    """
    paths = list_results_paths(results)
    declared_sites = [sites] if isinstance(sites, str) else list(sites)
    directories = _assign_site_names(paths, declared_sites)
    with ExitStack() as stack:
        stores = [stack.enter_context(open_store_readonly(path)) for path in paths]
        if not any(map(len, stores)):
            raise MammosegError(f"{', '.join(map(str, paths))}: it holds no results yet")
        if len(stores) == 1:
            store, reads, merge_result = stores[0], ReadStore(paths[0]), MergeResult()
        else:
            store = stack.enter_context(open_temporary_store(paths[0]))
            site_names = [directory.site for directory in directories]
            merge_result = merge_stores(stores, site_names, store, are_sites_declared=bool(declared_sites))
            reads = MergedReadStore([ReadStore(path) for path in paths])
        has_site_column = len(paths) > 1 or bool(declared_sites)
        yield ResultSet(directories, StudyRepository(store), reads, has_site_column, stores, merge_result)


def _assign_site_names(paths: Sequence[Path], declared_sites: Sequence[str]) -> tuple[ResultsDirectory, ...]:
    """A default name is the shortest end of the path that differs between all the directories."""
    resolved_paths = [path.resolve() for path in paths]
    for path, resolved_path in zip(paths, resolved_paths, strict=True):
        if resolved_paths.count(resolved_path) > 1:
            raise MammosegError(f"{path}: this results directory is given twice")
    names = [name.strip() for name in declared_sites]
    if names and (len(names) != len(paths) or not all(names)):
        raise MammosegError(f"--site needs one name for each of the {len(paths)} results directories, got {names}")
    part_count = 0
    while not declared_sites and len(set(names)) < len(paths):
        part_count += 1
        names = [Path(*path.parts[-part_count:]).as_posix() for path in resolved_paths]
    return tuple(ResultsDirectory(path, name) for path, name in zip(paths, names, strict=True))
