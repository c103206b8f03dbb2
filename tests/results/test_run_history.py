"""Any sequence of runs, moves, unmounts and kills loses no result, and ends in the tables of one clean run."""

import itertools
import os
import shutil
from contextlib import suppress
from pathlib import Path

import pytest
from exams import SimulatedKill
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test
from phantoms import make_breast_phantom, make_dicom, read_csv_rows, save_image

from mammoseg import MammosegError
from mammoseg.results.store import open_store_readonly

IMAGE_FILE_COLUMNS = "mass_mask", "bac_mask", "overlay"

# A disc's radius, and the patient, year and laterality of a DICOM file, or None for a PNG.
IMAGES = st.tuples(
    st.integers(4, 14),
    st.tuples(st.sampled_from("AB"), st.sampled_from([2020, 2022]), st.sampled_from("LR")) | st.none(),
)
OPTIONS = st.fixed_dictionaries(
    {
        "task": st.sampled_from([None, "mass", "bac"]),
        "pixel_spacing": st.sampled_from([None, 0.2]),
        "bac_bands": st.sampled_from([None, (2, 4)]),
        "report": st.booleans(),
        "dicom": st.booleans(),
    }
)
CHANGES = st.sampled_from(
    ["add_batch", "move_batch", "rename_file", "touch_file", "copy_file", "unmount_batch", "remount_batches"]
)


class RunHistory(RuleBasedStateMachine):
    """Batches of input files in `root`, which are analysed into `root/out`."""

    def __init__(self, root, analyze):
        super().__init__()
        self.root = root
        self.out = root / "out"
        self.analyze = analyze
        self.numbers = itertools.count()
        self.batches = []
        self.unmounted_batches = []
        self.stored_results = set()

    @initialize(data=st.data())
    def add_batch(self, data):
        directory = self.root / f"batch-{next(self.numbers)}"
        for radius, dicom_ids in data.draw(st.tuples(IMAGES, IMAGES)):
            number = next(self.numbers)
            pixels = make_breast_phantom((80 + number, 40, radius), seed=number)
            if dicom_ids is None:
                save_image(directory / f"{number}.png", pixels)
                continue
            patient, year, laterality = dicom_ids
            study = {"PatientID": patient, "StudyInstanceUID": f"1.{ord(patient)}.{year}", "StudyDate": f"{year}0101"}
            make_dicom(pixels, directory / f"{number}.dcm", ImageLaterality=laterality, **study)
        self.batches.append(directory)

    def draw_file(self, data):
        return data.draw(st.sampled_from([path for batch in self.batches for path in sorted(batch.iterdir())]))

    def move_batch(self, data):
        self.batches.append(self.batches.pop(0).rename(self.root / f"batch-{next(self.numbers)}"))

    def rename_file(self, data):
        path = self.draw_file(data)
        path.rename(path.with_stem(str(next(self.numbers))))

    def touch_file(self, data):
        os.utime(self.draw_file(data))

    def copy_file(self, data):
        path = self.draw_file(data)
        if path.suffix == ".dcm":
            shutil.copy(path, data.draw(st.sampled_from(self.batches)) / f"{next(self.numbers)}.dcm")

    def unmount_batch(self, data):
        if len(self.batches) > 1:
            directory = self.batches.pop()
            directory.rename(directory.with_suffix(".unmounted"))
            directory.mkdir()
            self.unmounted_batches.append(directory)

    def remount_batches(self, data=None):
        while self.unmounted_batches:
            directory = self.unmounted_batches.pop()
            self.batches.append(directory.with_suffix(".unmounted").replace(directory))

    @rule(data=st.data(), change=CHANGES, options=OPTIONS, renames_before_kill=st.none() | st.integers(0, 25))
    def change_inputs_and_run(self, data, change, options, renames_before_kill):
        getattr(self, change)(data)
        candidates = [*self.batches, *self.unmounted_batches, self.root / "mistyped"]
        inputs = data.draw(st.lists(st.sampled_from(candidates), min_size=1, unique=True))
        rename_counter, replace = itertools.count(), Path.replace

        def replace_or_kill(path, target):
            if next(rename_counter) == renames_before_kill:
                raise SimulatedKill
            return replace(path, target)

        # MammosegError is raised for an empty mount point that was never analysed.
        with pytest.MonkeyPatch.context() as patch, suppress(SimulatedKill, MammosegError):
            patch.setattr(Path, "replace", replace_or_kill)
            self.analyze(inputs, out=self.out, **options)

    @invariant()
    def check_results_and_files_are_retained(self):
        if not (self.out / "records").is_dir():
            return
        with open_store_readonly(self.out) as store:
            records = list(store.iter_records())
        results = {
            (record.source.content_hash, task_name, result.outline)
            for record in records
            for task_name, result in record.results.items()
        }
        assert results >= self.stored_results
        self.stored_results = results
        filenames = [name for record in records for name in record.output_files]
        if (self.out / "images.csv").exists():
            for row in read_csv_rows(self.out / "images.csv"):
                filenames += [row[column] for column in (*IMAGE_FILE_COLUMNS, "dicom_seg") if row[column]]
        assert all((self.out / name).exists() for name in filenames)

    def teardown(self):
        if not self.batches:
            return
        self.remount_batches()
        options = {"pixel_spacing": 0.2, "dicom": True, "report": True}
        self.analyze(sorted(self.batches), out=self.out, **options)
        self.check_results_and_files_are_retained()
        clean_out = self.analyze(sorted(self.batches), out=self.root / "clean", **options).out
        assert read_comparable_tables(self.out) == read_comparable_tables(clean_out)
        assert not (self.out / "edited").exists()


def read_comparable_tables(out):
    """Return the tables, with file contents in place of file names, which derive from an image's first name."""
    tables = {name: read_csv_rows(out / name) for name in ("images.csv", "masses.csv", "studies.csv")}
    for row in tables["images.csv"]:
        row |= {column: row[column] and (out / row[column]).read_bytes() for column in IMAGE_FILE_COLUMNS}
    return tables


@pytest.mark.slow
def test_any_history_ends_in_the_tables_of_one_clean_run(quick_analyze, tmp_path_factory):
    run_state_machine_as_test(
        lambda: RunHistory(tmp_path_factory.mktemp("history"), quick_analyze),
        settings=settings(max_examples=6, stateful_step_count=8, phases=[Phase.generate]),
    )
