"""The generated reference is current and complete, and the site's navigation lists every page."""

import re
import runpy
import tomllib
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).parents[2]
DOCS_DIRECTORY = REPOSITORY / "docs"


@pytest.fixture(scope="module")
def generated_pages():
    return runpy.run_path(str(REPOSITORY / "scripts/generate_reference.py"))["generate_pages"]()


def test_committed_reference_equals_generated_reference(generated_pages):
    committed_pages = {path.name: path.read_text(encoding="utf-8") for path in DOCS_DIRECTORY.glob("reference/*.md")}
    assert committed_pages == generated_pages, "run: python scripts/generate_reference.py"


@pytest.mark.parametrize("filename", ["recipe.md", "card.md"])
def test_every_key_has_a_description(generated_pages, filename):
    undescribed_rows = [line for line in generated_pages[filename].splitlines() if line.endswith("|  |")]
    assert undescribed_rows == []


def test_recipe_reference_lists_toml_keys_instead_of_field_names(generated_pages):
    page = generated_pages["recipe.md"]
    assert "| `validation_share` | number > 0, < 1 | `0.1` | Fraction of the training patients" in page
    assert "## `grafts`" in page
    assert "validation_fraction" not in page and "copy_paste" not in page


def test_navigation_lists_every_page():
    navigation = tomllib.loads((REPOSITORY / "zensical.toml").read_text(encoding="utf-8"))["project"]["nav"]
    listed_pages = set(re.findall(r"[\w/-]+\.md", str(navigation)))
    assert listed_pages == {path.relative_to(DOCS_DIRECTORY).as_posix() for path in DOCS_DIRECTORY.rglob("*.md")}
