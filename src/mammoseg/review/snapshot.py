"""A thread-safe view of a results directory, as it was when the view was opened."""

import threading
from contextlib import ExitStack
from pathlib import Path

from mammoseg.outputs.report.study_index import get_publish_time, load_study_index
from mammoseg.results.annotations import ReadStore
from mammoseg.results.store import open_store_readonly
from mammoseg.review.errors import NotFoundError
from mammoseg.studies.repository import StudyRepository
from mammoseg.studies.study import Study


class ResultsSnapshot:
    """The records and the study index at one time. Reads are always current.

    Args:
        results_directory: A directory that `analyze` or `serve` wrote.
    """

    def __init__(self, results_directory: Path) -> None:
        self.results_directory = results_directory
        self.reads = ReadStore(results_directory)
        self.store_lock = threading.Lock()  # the store has one database connection
        self._publish_time = get_publish_time(results_directory)
        self._resources = ExitStack()
        self.store = self._resources.enter_context(open_store_readonly(results_directory))
        self.index = load_study_index(self.store)

    def close(self) -> None:
        with self.store_lock:
            self._resources.close()

    def is_outdated(self) -> bool:
        """Return whether a run has written the tables since this snapshot was opened."""
        return get_publish_time(self.results_directory) != self._publish_time

    def find_unpublished_keys(self) -> set[str]:
        """Return the keys of the studies that have reads which the index may lack."""
        former_keys = self.index.content["former_keys"]
        keys = {former_keys.get(key, key) for key in self.reads.find_studies_changed_since(self._publish_time)}
        return keys & self.index.group_keys.keys()

    def get_patient_studies(self, key: str) -> tuple[Study, list[Study]]:
        """Return the study with the key `key`, and all studies of its patient."""
        studies = []
        if key in self.index.group_keys:
            with self.store_lock:
                studies = StudyRepository(self.store).get_group_studies(self.index.group_keys[key])
        for study in studies:
            if study.key == key:
                return study, [other for other in studies if other.patient_key == study.patient_key]
        raise NotFoundError("the results no longer have this study; reload the page")

    def get_study(self, key: str) -> Study:
        """Return the study with the key `key`."""
        return self.get_patient_studies(key)[0]
