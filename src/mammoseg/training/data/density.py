"""The density that D-ASP and SD-ASP receive for each training image: its label, or the density model's prediction."""

from collections.abc import Sequence
from dataclasses import replace

from mammoseg.core.errors import MammosegError
from mammoseg.core.parallel import map_or_raise
from mammoseg.core.progress import print_message
from mammoseg.datasets.manifest import Case
from mammoseg.inference.model import load_model
from mammoseg.tasks.measurement import run_task
from mammoseg.tasks.options import AnalysisOptions
from mammoseg.tasks.registry import get_task
from mammoseg.training.data.cache import CachedImage
from mammoseg.training.recipe import Recipe

_TASK = "density"


def assign_densities(
    images: Sequence[CachedImage], cases: Sequence[Case], recipe: Recipe, *, progress: bool
) -> list[CachedImage]:
    """Return `images` with the densities that `data.density_source` specifies.

    Args:
        images: The cached training images.
        cases: Their manifest rows, in the same order.
        recipe: The run's settings.
        progress: Print how many densities were predicted.
    """
    source = recipe.data.density_source
    indices = [index for index, case in enumerate(cases) if source != "label" or case.density is None]
    assigned = list(images)
    if not indices:
        return assigned
    model, task = load_model(task=_TASK, threads=1), get_task(_TASK)

    def predict_density(case: Case) -> float:
        result = run_task(*case.load_image(), model, AnalysisOptions()).result
        category_index, score = task.get_graded_value(result)
        if category_index is None or score is None:
            raise MammosegError(f"{case.image}: no breast was found to predict a density for; fill in its `density`")
        return score if source == "score" else category_index + 1

    densities = map_or_raise(predict_density, [cases[i] for i in indices], "Predicting densities", progress=progress)
    for index, density in zip(indices, densities, strict=True):
        assigned[index] = replace(images[index], density=density)
    print_message(
        f"The density of {len(indices)} of {len(cases)} training rows is predicted by {model.id}.", show=progress
    )
    return assigned
