"""What stays visible of a swept item: some of its lines, verbatim, and a list of names that nothing else shows."""

import re
from collections.abc import Iterable, Sequence
from itertools import islice

GAP = "[…]"
NAMES_LABEL = "[names in the hidden text] "
MAX_GIST_LINE = 160
BRIDGE = 3
"""Carried lines this close are joined by the lines between them, so that code stays whole enough to quote."""

_TROUBLE = re.compile(r"FAIL|Error\b|error(?:\[\w+\])?:|panic:|fatal:")
_AFTER = re.compile(r"[\w-]{0,60}", re.ASCII)


def gist(text: str, budget: int) -> str:
    """The lines that say why a run failed, or else its last, within `budget` characters."""
    lines: dict[str, None] = {}
    for start in [found.start() for found in islice(_TROUBLE.finditer(text), 8)] or [len(text.rstrip())]:
        end = text.find("\n", start)
        line = text[text.rfind("\n", 0, start) + 1 : end if end >= 0 else None]
        if len(line) <= min(budget, MAX_GIST_LINE) and line not in lines:
            lines[line] = None
            budget -= len(line) + 1
    return f"\n{GAP}\n".join(lines)


def excerpt(text: str, wanted: Sequence[int]) -> str:
    """The lines of `text` numbered in `wanted`, which ascends, with every gap between them marked."""
    lines = text.split("\n")
    kept: list[str] = []
    end = wanted[0] if wanted else 0
    for number in wanted:
        kept += lines[end : number + 1] if number - end <= BRIDGE else (GAP, lines[number])
        end = number + 1
    return "\n".join(kept)


def name_list(text: str, names: Iterable[str]) -> str:
    listed = " ".join(names)
    return NAMES_LABEL + listed if listed else ""
