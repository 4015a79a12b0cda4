"""Replaces whole lines with markers. Every line that is not cut stays as it was."""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby

from msgspec import Struct

from lowtide.reducers.base import Context, Draft, Reason

FAILURE = re.compile(
    r"FAIL|ERROR|FATAL|ERR!|Traceback|panic|Error\b[:(]|Exception\b|\(fail\)|[✗✘×]"  # noqa: RUF001
    r"|(?:error|fatal|warning)(?:\[\w{1,20}\]| TS\d{1,6})?:|^E   |^not ok"
)
CODE_START = re.compile(r"\s*(?:def|class|import|from|return|if|for|func|fn|const|let|self\.)\b")


class Cut(Struct, frozen=True, order=True):
    """`lines[start:stop]`, and what the marker should say of them."""

    start: int
    stop: int
    what: str
    leans_on: tuple[str, ...] = ()


def runs(flags: Iterable[object], what: str) -> Iterator[Cut]:
    """A cut for each stretch of true flags."""
    start = 0
    for flag, group in groupby(flags, bool):
        stop = start + len(list(group))
        if flag:
            yield Cut(start, stop, what)
        start = stop


def may_be_source(draft: Draft) -> bool:
    """Whether the call, or a sample of the lines, suggests text that an edit will quote."""
    if draft.kind in ("source", "search"):
        return draft.kind == "source"
    middle = len(draft.text) // 2
    sample = draft.text[max(0, middle - 1500) : middle + 1500].split("\n")[1:-1]
    return sum(line.endswith(("{", "}", ";")) or bool(CODE_START.match(line)) for line in sample) > len(sample) / 5


def hide(draft: Draft, context: Context, lines: list[str], cuts: Iterable[Cut], min_chars: int) -> Draft | Reason:
    """Makes those of `cuts`, which are in order and apart, that take `min_chars` and outweigh their marker."""
    assert context.marker
    old = draft.numbers
    kept: list[str] = []
    numbers: list[int] = []
    leans_on, done = list(draft.leans_on), 0
    for cut in cuts:
        chars = sum(map(len, lines[cut.start : cut.stop])) + cut.stop - cut.start - 1
        if chars < max(min_chars, 1):
            continue
        where = f"output lines {old[cut.start]}-{old[cut.stop] - 1}" if old else f"{cut.stop - cut.start} lines"
        marker = context.marker(f"{where}, {cut.what}", chars)
        if len(marker) < chars:
            kept += [*lines[done : cut.start], marker]
            numbers += old[done : cut.start + 1] if old else ()
            leans_on += cut.leans_on
            done = cut.stop
    if not kept:
        return "no_match"
    text = "\n".join(kept + lines[done:])
    return Draft(text, draft.original, draft.kind, (*numbers, *old[done:]) if old else None, tuple(leans_on))
