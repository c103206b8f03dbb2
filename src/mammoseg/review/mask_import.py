"""Import of masks that a reader corrected in another program."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from mammoseg.core.errors import MammosegError
from mammoseg.core.filesystem import make_absolute
from mammoseg.core.output_directory import walk_input_files
from mammoseg.core.types import Mask
from mammoseg.datasets.mask_checks import is_inverted
from mammoseg.images.io.dicom.elements import get_sequence_items, get_text
from mammoseg.images.io.dicom.parser import open_dicom
from mammoseg.images.io.read import read_mask
from mammoseg.images.io.source import (
    VOLUME_MASK_SUFFIXES,
    add_path_to_errors,
    detect_mask_format,
    get_non_image_reason,
)
from mammoseg.outputs.masks import find_edited_masks
from mammoseg.results.annotations import ReadStore
from mammoseg.results.corrections import get_reader_correction, save_mask
from mammoseg.results.record import Record, Status
from mammoseg.results.store import RecordStore
from mammoseg.studies.repository import StudyRepository
from mammoseg.tables.columns import read_rows
from mammoseg.tasks.encoded_mask import EncodedMask
from mammoseg.tasks.registry import TASKS

_TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx", ".xls")
_MASK_NAME_ENDINGS = ("mask", "seg", "segmentation", "label", "corrected", "edited")


@dataclass(frozen=True)
class _MaskTarget:
    record_name: str
    task_name: str | None = None  # known if the file has the name of one of mammoseg's masks


@dataclass
class MaskImportResult:
    saved_count: int = 0
    unchanged_count: int = 0
    errors: list[str] = field(default_factory=list)


def import_masks(store: RecordStore, paths: Iterable[Path], reader: str, task_name: str | None) -> MaskImportResult:
    """Store each mask as a reader's. A file that cannot be imported is reported, and the others still are.

    Args:
        store: The records of the results directory.
        paths: Mask files, directories of them, or tables with the columns image and mask. If there are none, the
            edited files in the results directory's `masks/` are imported.
        reader: The reader's name.
        task_name: The task of masks that do not name one.
    """
    reads, result = ReadStore(store.results_directory), MaskImportResult()
    index = _ImageIndex(store, find_edited=not paths)
    imported_paths: dict[tuple[str, str], Path] = {}  # by record name and task name
    mask_files = _iter_mask_files(paths) if paths else ((path, None) for path in index.edited_mask_paths)
    for mask_path, image_path in mask_files:
        try:
            target = index.find_by_image(image_path) if image_path else index.find_by_mask(mask_path)
            record = store.get_by_name(target.record_name)
            assert record is not None
            for name, mask in _read_task_masks(mask_path, record, target, task_name).items():
                first_path = imported_paths.setdefault((record.name, name), mask_path)
                if first_path != mask_path:
                    raise MammosegError(
                        f"{mask_path}: {first_path} is also a {name} mask of that image; merge them into one file"
                    )
                previous = get_reader_correction(reads, record, name, reader)
                if previous and previous.outline == EncodedMask.from_mask(mask):
                    result.unchanged_count += 1
                else:
                    save_mask(reads, record, name, reader, mask, file_name=mask_path.name)
                    result.saved_count += 1
        except MammosegError as error:
            result.errors.append(str(error))
    return result


def _iter_mask_files(paths: Iterable[Path]) -> Iterator[tuple[Path, Path | None]]:
    """Yield each mask's path, and its image's if a table names that."""
    for path in map(make_absolute, paths):
        if path.is_dir():
            for file in walk_input_files(path):
                if file.name.lower().endswith(VOLUME_MASK_SUFFIXES) or not get_non_image_reason(file):
                    yield file, None
        elif path.suffix.lower() in _TABLE_SUFFIXES:
            rows = [row.values for row in read_rows(path, "image") if {"image", "mask"} <= set(row.values)]
            if not rows:
                raise MammosegError(f"{path}: no row has both an image and a mask")
            for row in rows:
                yield make_absolute(path.parent / row["mask"]), make_absolute(path.parent / row["image"])
        else:
            yield path, None


class _ImageIndex:
    """The analysed images, by each name that a mask file may refer to them by."""

    def __init__(self, store: RecordStore, *, find_edited: bool) -> None:
        self._targets: dict[str, list[_MaskTarget]] = defaultdict(list)
        self.edited_mask_paths: list[Path] = []
        directory = store.results_directory
        for record in StudyRepository(store).iter_records():
            if record.status != Status.OK:
                continue
            for name in {record.name, record.image, record.header.sop_instance_uid, Path(record.image).stem} - {""}:
                self._targets[name].append(_MaskTarget(record.name))
            for task_name, result in record.results.items():
                if result.mask:
                    self._targets[Path(result.mask).stem].append(_MaskTarget(record.name, task_name))
            if find_edited:
                self.edited_mask_paths += [directory / mask for mask in find_edited_masks(directory, record)]

    def find_by_image(self, image_path: Path) -> _MaskTarget:
        """A table in another directory than the images may give only their file names."""
        names = [str(image_path)] if image_path.exists() else [str(image_path), image_path.stem]
        return self._find_unique(image_path, names)

    def find_by_mask(self, mask_path: Path) -> _MaskTarget:
        with add_path_to_errors(mask_path):
            instance_uids = _read_referenced_instances(mask_path) if detect_mask_format(mask_path) == "dicom" else []
        if instance_uids:
            return self._find_unique(mask_path, instance_uids)
        stems = _list_stems(mask_path)
        endings = [f"{separator}{word}" for word in (*_MASK_NAME_ENDINGS, *TASKS) for separator in "-_"]
        shortened_stems = [stem.removesuffix(ending) for stem in stems for ending in endings]
        return self._find_unique(mask_path, [*stems, *shortened_stems])

    def _find_unique(self, path: Path, names: list[str]) -> _MaskTarget:
        """Return the one image that has the first known name among `names`."""
        targets = next((self._targets[name] for name in names if name in self._targets), [])
        if len(targets) != 1:
            matches = f"{len(targets)} analysed images" if targets else "no analysed image"
            raise MammosegError(f"{path}: it matches {matches}; give a table with the columns image and mask")
        return targets[0]


def _list_stems(path: Path) -> list[str]:
    """Return the file name without one, two and three suffixes, as for a.png, a.seg.nrrd and a.seg.nii.gz."""
    return [path.name.rsplit(".", suffix_count)[0] for suffix_count in (1, 2, 3)]


def _read_referenced_instances(path: Path) -> list[str]:
    """Return the SOP Instance UIDs of the images that a DICOM Segmentation refers to."""
    return [
        get_text(instance, "ReferencedSOPInstanceUID")
        for series in get_sequence_items(open_dicom(path, pixels=False), "ReferencedSeriesSequence")
        for instance in get_sequence_items(series, "ReferencedInstanceSequence")
    ]


def _has_segments_of_several_tasks(path: Path) -> bool:
    """Such a file cannot be read without naming a task, while a plain mask can."""
    try:
        read_mask(path)
    except MammosegError:
        return True
    return False


def _read_task_masks(path: Path, record: Record, target: _MaskTarget, requested_task: str | None) -> dict[str, Mask]:
    """Return the file's mask for each task that it segments, by task name."""
    task_names = [name for name, task in TASKS.items() if task.has_mask]
    stems = _list_stems(path)
    by_ending = (name for name in task_names if any(stem.endswith((f"-{name}", f"_{name}")) for stem in stems))
    named_task = target.task_name or next(by_ending, None)
    if requested_task and named_task and requested_task != named_task:
        raise MammosegError(f"{path}: by its name it is a {named_task} mask, but --task is {requested_task}")
    if known_task := requested_task or named_task:
        task_names = [known_task]

    masks, errors = {}, []
    for task_name in task_names:
        try:
            masks[task_name] = read_mask(path, record.shape, task_name)
        except MammosegError as error:  # for example, the segmentation has no segment for this task
            errors.append(error)
    if not masks:
        raise errors[0]
    if len(masks) > 1 and not _has_segments_of_several_tasks(path):
        raise MammosegError(f"{path}: neither its name nor its content names a task; give --task")
    if any(map(is_inverted, masks.values())):
        raise MammosegError(f"{path}: its foreground is the image's background; invert it")
    return masks
