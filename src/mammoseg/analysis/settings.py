"""The validated settings of an analysis run."""

from collections.abc import Mapping
from pathlib import Path

from pydantic import PositiveFloat, ValidationError

from mammoseg.core.errors import MammosegError, describe_error
from mammoseg.core.filesystem import make_absolute
from mammoseg.core.schema import Schema
from mammoseg.core.types import PathLike
from mammoseg.tasks.options import AnalysisOptions, apply_model_thresholds
from mammoseg.tasks.registry import load_task_models


class ModelReference(Schema):
    """A model directory, and the id that its model had when the run started."""

    directory: Path
    id: str


class AnalysisSettings(Schema):
    """See `make_settings`. `models` has an entry for each task to run."""

    output_directory: Path
    models: dict[str, ModelReference]
    pixel_spacing_mm: PositiveFloat | None = None
    options: AnalysisOptions = AnalysisOptions()
    trust_images: bool = False
    write_previews: bool = True
    dicom: bool = False
    dicom_series_per_image: bool = False
    probabilities: bool = False


def make_settings(
    output_directory: PathLike,
    *,
    task: str | None = None,
    models: Mapping[str, PathLike | None] | None = None,
    pixel_spacing: float | None = None,
    options: AnalysisOptions | None = None,
    trust_images: bool = False,
    dicom: bool = False,
    series_per_image: bool = False,
    probabilities: bool = False,
    report: bool = True,
) -> AnalysisSettings:
    """Validate the user's arguments and resolve the models.

    Args:
        output_directory: The results directory.
        task: The one task to run. By default, all run.
        models: By task name, a model directory to use instead of the bundled one.
        pixel_spacing: In millimetres, for images whose header and manifest specify none.
        options: Thresholds that replace the models' own.
        trust_images: Analyse images that quality control would refuse.
        dicom: Write DICOM objects for DICOM inputs.
        series_per_image: Put each DICOM Segmentation in its own series.
        probabilities: Write each probability map as a 16-bit PNG.
        report: Write the report and its preview images.
    """
    model_directories = {name: make_absolute(directory) for name, directory in (models or {}).items() if directory}
    loaded_models = load_task_models(task, model_directories)
    try:
        return AnalysisSettings(
            output_directory=make_absolute(output_directory),
            models={
                name: ModelReference(directory=model.directory, id=model.id) for name, model in loaded_models.items()
            },
            pixel_spacing_mm=pixel_spacing,
            options=apply_model_thresholds(
                options or AnalysisOptions(), [model.card for model in loaded_models.values()]
            ),
            trust_images=trust_images,
            write_previews=report,
            dicom=dicom,
            dicom_series_per_image=series_per_image,
            probabilities=probabilities,
        )
    except ValidationError as error:
        raise MammosegError(describe_error(error)) from None
