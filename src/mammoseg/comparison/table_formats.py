"""Formatting a table of text, whose first row is the header, as Markdown and LaTeX."""

import re
from collections.abc import Sequence

TextTable = Sequence[Sequence[str]]

_LATEX_ESCAPES = {ord(character): f"\\{character}" for character in "&%$#_{}"}


def format_markdown_table(table: TextTable) -> str:
    """Return `table` in Markdown."""
    header, *body = ([field.replace("|", r"\|") for field in row] for row in table)
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *body])


def format_latex_table(table: TextTable, caption: str) -> str:
    """Return `table` as a LaTeX table with `caption`. Its first two columns are text, and the others numbers."""
    header, *body = (" & ".join(map(_escape_latex, row)) + r" \\" for row in table)
    alignment = "ll" + "r" * (len(table[0]) - 2)
    opening = [r"\begin{table}", rf"\caption{{{_escape_latex(caption)}}}", rf"\begin{{tabular}}{{{alignment}}}"]
    closing = [r"\end{tabular}", r"\end{table}", ""]
    return "\n".join([*opening, r"\hline", header, r"\hline", *body, r"\hline", *closing])


def _escape_latex(text: str) -> str:
    return re.sub(r"[\\~^]", " ", text.replace("|", "/")).translate(_LATEX_ESCAPES)
