"""`validate`: compare the automatic results with radiologists' reads."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from mammoseg.cohorts.sites import open_result_set
from mammoseg.core.output_directory import open_output_directory
from mammoseg.core.types import PathLike
from mammoseg.metrics.bootstrap import Estimate, Metrics
from mammoseg.validation.area_agreement import AreaPair, collect_area_pairs, estimate_area_agreement
from mammoseg.validation.messages import list_notes, list_warnings
from mammoseg.validation.read_metrics import (
    estimate_accuracy,
    estimate_indeterminate_alternatives,
    estimate_reader_agreement,
    group_reads,
)
from mammoseg.validation.reads.collection import ReadCollection, collect_reads
from mammoseg.validation.reads.headings import is_consensus
from mammoseg.validation.reads.read import VALID_STATUSES, ReadStatus, count_cases, count_patients
from mammoseg.validation.report import REPORT_FILES, write_report
from mammoseg.validation.result import READERS_PREFIX, Validation


def validate(
    results: PathLike | Sequence[PathLike],
    out: PathLike,
    *,
    reads: PathLike | None = None,
    task: str | None = None,
    columns: Sequence[str] = (),
    id_column: str | None = None,
    reader: str | None = None,
    site: str | Sequence[str] = (),
    about: str = "",
) -> Validation:
    """Compare results with radiologists' reads, as `mammoseg validate` does.

    Args:
        results: A results directory of `analyze` or of the DICOM node, or several. They are not changed.
        out: The directory for the tables, the plots and the page.
        reads: A reader's sheet. By default the reads are those made in `review`.
        task: The task that was read. By default it is the first of BAC, masses and density that has reads.
        columns: The headings of the sheet's columns of reads, if they are not standard headings.
        id_column: The heading of the sheet's column of patient ids, if several could be.
        reader: Use only this reader's reads.
        site: A site name for each results directory. By default it is the directory's name.
        about: A description of the reads, which accompanies every metric.
    """
    with open_result_set(results, site) as result_set:
        sheet_path = Path(reads) if reads else None
        collection = collect_reads(
            result_set, sheet_path, task_name=task, columns=columns, id_column=id_column, reader=reader
        )
        areas = collect_area_pairs(result_set, collection.task, reader)
    with open_output_directory(Path(out), "validate", REPORT_FILES) as directory:
        validation = _build_validation(collection, areas, about)
        with directory.stage_files(REPORT_FILES) as staging_directory:
            write_report(staging_directory, validation, output_directory=Path(out), about=about)
    return validation


def _build_validation(collection: ReadCollection, areas: list[AreaPair], about: str) -> Validation:
    task, reference_reads = collection.task, collection.reference_reads
    counts = _count_reads(collection)
    model_ids = sorted({model_id for read in reference_reads for model_id in read.details.model_ids})
    source = f"{collection.source_name} ({about})" if about else collection.source_name
    data = f"{', '.join(model_ids)} against {source}: {counts['cases']} cases of {counts['women']} patients"
    if training_count := counts["women_trained_on"]:
        data += f". THE MODEL WAS TRAINED OR ADAPTED ON {training_count} OF THEM, so these metrics are optimistic"

    accuracy = estimate_accuracy(reference_reads, task)
    reader_agreement, agreement_by_readers = estimate_reader_agreement(collection.reads, task)
    metrics: Metrics = accuracy | estimate_indeterminate_alternatives(reference_reads)
    metrics |= {READERS_PREFIX + name: estimate for name, estimate in reader_agreement.items()}
    metrics |= estimate_area_agreement(areas)
    metrics |= {name: Estimate.from_value(count) for name, count in counts.items()}
    subgroups = group_reads(collection.reads)
    return Validation(
        task=task.name,
        data=data,
        metrics=metrics,
        subgroups={
            key: accuracy if reads == reference_reads else estimate_accuracy(reads, task)
            for key, reads in subgroups.items()
        },
        subgroup_sizes={key: count_cases(reads) for key, reads in subgroups.items()},
        readers=agreement_by_readers,
        reads=collection.reads,
        areas=areas,
        notes=[*collection.notes, *list_notes(collection)],
        warnings=[*collection.warnings, *list_warnings(collection)],
        model_ids=model_ids,
        caveats=list(dict.fromkeys(card.caveat for card in collection.cards)),
    )


def _count_reads(collection: ReadCollection) -> dict[str, int]:
    """Return the counts of metrics.csv, under their released names."""
    reads = collection.reference_reads
    status_counts = Counter(read.status for read in collection.reads)
    readers = {read.reader for read in collection.reads if read.status in VALID_STATUSES}
    return {
        **{f"reads_{status}": status_counts[status] for status in ReadStatus},
        "reads_indeterminate": sum(bool(read.prediction and read.prediction.is_indeterminate) for read in reads),
        "reads_incomplete": sum(not read.details.is_complete for read in reads),
        "cases": count_cases(reads),
        "women": count_patients(reads),
        "women_trained_on": count_patients(read for read in reads if read.details.in_training_set),
        "readers": sum(not is_consensus(reader) for reader in readers),
    }
