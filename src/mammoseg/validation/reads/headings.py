"""The headings of a sheet's read columns.

A *standard* heading consists entirely of a task, a reader, a laterality, a content word and a scale, in any order and
each at most once, as in `BAC left Dr A (0-3)`. Any other heading is used only if the user declares it.
"""

import re
import unicodedata
from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

from mammoseg.results.read_schema import is_consensus_reader
from mammoseg.tasks.registry import TASKS, AnyTask
from mammoseg.validation.reads.labels import get_last_number

Content = Literal["grade", "presence", ""]

_CONSENSUS_SYNONYMS = ("final", "adjudicated", "reference")
_READER_ROLES = "reader|radiologist|rad|observer|rater"
_NAMED_READER = rf"(?:{_READER_ROLES}) (?:\d\d?|[a-z]{{1,2}})\b|r \d\b|dr \w+"
_CONTENT_WORDS: dict[str, Content] = {
    **dict.fromkeys(("grade", "category", "severity"), "grade"),
    **dict.fromkeys(("present", "presence", "has"), "presence"),
    **dict.fromkeys(("result", "label", "count"), ""),
}
_STANDALONE_CONTENT_WORDS = ("grade", "present", "result")
_PRESENCE_SCALES = ("y n", "yes no", "0 1", "1 0")
_LATERALITIES = {"left": "L", "lt": "L", "right": "R", "rt": "R"}
_CODE_LEGEND = re.compile(r"(\d+)\s*[=:]\s*([^\W\d_][^,;/)\]\d]*)")  # as in 1=yes
_REVERSED_CODE_LEGEND = re.compile(r"([^\W\d_]+)\s*[=:]\s*(\d+)\b(?!\s*[=:])")  # as in yes=1


@dataclass(frozen=True)
class Heading:
    """What a column's heading says about its reads.

    Attributes:
        text: The heading as written.
        task_name: The task that it names, or blank.
        reader: The reader that it names, or blank.
        laterality: L or R if the reads are of one breast.
        content: Whether it says that the cells are grades, or yes and no.
        legend: The meaning of each numeric code, if it defines any.
    """

    text: str
    task_name: str = ""
    reader: str = ""
    laterality: str = ""
    content: Content = ""
    legend: tuple[tuple[str, str], ...] = ()


def is_consensus(reader: str) -> bool:
    """Test whether the name `reader` denotes the readers' consensus."""
    return is_consensus_reader(reader) or reader.casefold() in _CONSENSUS_SYNONYMS


def parse_standard_heading(text: str, task: AnyTask) -> Heading | None:
    """Parse a standard heading, or return None for any other.

    Args:
        text: The heading as written.
        task: The task whose scale the heading may state.
    """
    patterns = {
        "task": "|".join(map(re.escape, sorted(_get_task_spellings(), key=len, reverse=True))),
        "scale": rf"(?:{'|'.join([*_PRESENCE_SCALES, *_get_grade_scales(task)])})\b",
        "reader": "|".join([_NAMED_READER, "consensus", *_CONSENSUS_SYNONYMS]),
        "role": "reader",
        "content": "|".join(_CONTENT_WORDS),
        "laterality": rf"(?:{'|'.join(_LATERALITIES)})(?: breast)?|[lr]\b",
    }
    parts: dict[str, str] = {}
    remainder = " ".join(_split_words(text))
    while remainder:
        for part, pattern in patterns.items():
            if part not in parts and (match := re.match(pattern, remainder)):
                parts[part], remainder = match[0], remainder[match.end() :].lstrip()
                break
        else:
            return None
    if not _is_specific(parts):
        return None
    content = _CONTENT_WORDS.get(parts.get("content", ""), "")
    if "scale" in parts:
        content = "presence" if parts["scale"] in _PRESENCE_SCALES else "grade"
    return Heading(
        text,
        task_name=_get_task_spellings().get(parts.get("task", ""), ""),
        reader=_format_reader_name(parts.get("reader", "").split()),
        laterality=parts.get("laterality", "")[:1].upper(),
        content=content,
    )


def parse_declared_heading(text: str, task: AnyTask, all_headings: Collection[str]) -> Heading:
    """Parse a heading that the user declared. In a non-standard one, the unrecognised words name the reader.

    Args:
        text: The heading as written.
        task: The task of the reads.
        all_headings: The sheet's headings. `L` or `R` is a laterality, not an initial, only if both sides have one.

    Raises:
        ValueError: The heading states a scale other than the task's, and does not define its codes.
    """
    if heading := parse_standard_heading(text, task):
        return heading
    legend, text_without_legend = _split_legend(text)
    name = " ".join(_split_words(text_without_legend))
    grade_scale = next((scale for scale in _get_grade_scales(task) if name.endswith(f" {scale}")), "")
    for phrase in (grade_scale, *_PRESENCE_SCALES, *sorted(_get_task_spellings(), key=len, reverse=True)):
        name = f" {name} ".replace(f" {phrase} ", " ").strip()
    words = name.split()
    if sum(word.isdecimal() and len(word) <= 2 for word in words) > 1:
        raise ValueError("its heading states another scale; define each code there, as in (1=yes, 2=no)")

    lateralities = dict(_LATERALITIES)
    mirrored_words = [{"l": "r", "r": "l"}.get(word, word) for word in _split_words(text)]
    if mirrored_words in map(_split_words, all_headings):
        lateralities |= {"l": "L", "r": "R"}
    content: Content = next((_CONTENT_WORDS[word] for word in words if word in _CONTENT_WORDS), "")
    return Heading(
        text,
        task_name=find_task_name(text),
        reader=_format_reader_name([word for word in words if word not in {*lateralities, *_CONTENT_WORDS, "breast"}]),
        laterality=next((lateralities[word] for word in words if word in lateralities), ""),
        content="grade" if grade_scale else content,
        legend=legend,
    )


def find_task_name(text: str) -> str:
    """Return the task that the heading `text` mentions as whole words, or blank."""
    padded_words = f" {' '.join(_split_words(text))} "
    return next((name for spelling, name in _get_task_spellings().items() if f" {spelling} " in padded_words), "")


def resembles_read_heading(text: str, task: AnyTask) -> bool:
    """Test whether the non-standard heading `text` could be one more reader's, or one more side's, for `task`."""
    words = _split_words(text)
    name = " ".join(words)
    task_spellings = [spelling for spelling, task_name in _get_task_spellings().items() if task_name == task.name]
    starts_with_task = any(f"{name} ".startswith(f"{spelling} ") for spelling in task_spellings)
    is_reader_name = bool(re.fullmatch(rf"(?:dr|{_READER_ROLES})(?: \w)? [^\W\d]+", name))
    is_consensus_name = bool(words) and words[0] in _CONSENSUS_SYNONYMS and set(words[1:]) <= {*_CONTENT_WORDS, "read"}
    return starts_with_task or is_reader_name or is_consensus_name


def _split_words(text: str) -> list[str]:
    """Split at punctuation, at digits and at camel case, and convert to lower case."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", " ", unicodedata.normalize("NFKC", text))
    return re.findall(r"\d+|[^\W\d_]+", spaced.casefold())


def _split_legend(text: str) -> tuple[tuple[tuple[str, str], ...], str]:
    """Return the (code, meaning) pairs in a heading, and the heading without them."""
    if len(pairs := _REVERSED_CODE_LEGEND.findall(text)) > 1:
        return tuple((code, meaning) for meaning, code in pairs), _REVERSED_CODE_LEGEND.sub(" ", text)
    return tuple(_CODE_LEGEND.findall(text)), _CODE_LEGEND.sub(" ", text)


def _get_task_spellings() -> dict[str, str]:
    return {
        spelling.casefold(): task.name
        for task in TASKS.values()
        for spelling in (task.name, task.label, task.title, f"{task.title}s")
    }


def _get_grade_scales(task: AnyTask) -> list[str]:
    """Return the ways to state the task's scale in a heading, such as `0 3` for (0-3)."""
    if not (scale := task.grade_scale):
        return []
    numbers = [str(number) for number in range(scale.first_number, get_last_number(scale) + 1)]
    labels = [label.casefold() for label in scale.labels]
    return [
        spelling
        for levels in (numbers, labels)
        for spelling in (" ".join(levels), f"{levels[0]} {levels[-1]}", f"{levels[0]} to {levels[-1]}")
    ]


def _is_specific(parts: dict[str, str]) -> bool:
    """Test whether the parts of a heading say enough to rule out an unrelated column."""
    reader = parts.get("reader", "")
    if reader.startswith("dr ") and len(parts.get("laterality", "")) == 1:
        return False  # The letter may be an initial.
    if "task" in parts:
        return True
    if reader:
        # Without a task, `Final` or `DR status` may be about anything.
        return reader not in _CONSENSUS_SYNONYMS and not re.fullmatch(r"dr \w{3,}", reader)
    return parts.get("content") in _STANDALONE_CONTENT_WORDS


def _format_reader_name(words: list[str]) -> str:
    """Capitalise each word, and write a short one as initials."""
    return " ".join(word.upper() if len(word) <= 2 and word != "dr" else word.capitalize() for word in words)
