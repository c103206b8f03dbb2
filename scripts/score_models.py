"""Score a model through `analyze` with default settings, and store the metrics on its card.

    python scripts/score_models.py mass|bac|density DATA --out runs/scores [--model DIR] [--part dev]

DATA is the directory of the data sets, as for build_manifests.py, with mcbd/all.csv too. With `--part dev` no test
patient is read, and the card is not changed. After scoring a bundled model, the manual's tables are rewritten.
"""

import argparse
from importlib import import_module
from pathlib import Path

from card_tables import update_manual

from mammoseg.inference.model_card import get_bundled_model_directory, read_card
from mammoseg.tasks.registry import TASKS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("task", choices=list(TASKS))
    parser.add_argument("data_directory", type=Path, metavar="DATA")
    parser.add_argument("--out", type=Path, required=True, dest="output_directory", metavar="DIR")
    parser.add_argument("--model", type=Path, help="a model directory; the default is the bundled model")
    parser.add_argument("--part", choices=["dev", "test"], default="test")
    arguments = parser.parse_args()
    model_directory = arguments.model or get_bundled_model_directory(arguments.task)

    scoring = import_module(f"scoring.{arguments.task}")
    output_directory = arguments.output_directory / arguments.task
    metrics = scoring.score(arguments.data_directory, output_directory, model_directory, arguments.part)
    for metric in metrics:
        print(f"{metric.data}: {metric.metric} {metric.value} {metric.interval or ''}")
    if arguments.part == "test":
        card = read_card(model_directory)
        update = {"results": tuple(metrics), "test_scorings": card.test_scorings + 1}
        card.model_copy(update=update).save(model_directory)
        if arguments.model is None:
            update_manual(arguments.task)


if __name__ == "__main__":
    main()
