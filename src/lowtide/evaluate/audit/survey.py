"""A first reading of every log: in what order to play them, what each has copied, and what came before it."""

import pickle
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path

from msgspec import Struct

from lowtide.economics import lessons
from lowtide.evaluate import logs
from lowtide.evaluate.audit.script import times
from lowtide.evaluate.logs.copies import fingerprints


class Outline(Struct, frozen=True):
    """All that planning needs of one recording."""

    started: float
    inherited: int
    fingerprints: list[bytes]
    waits: list[tuple[str, ...]]
    """For each turn, the lessons that the wait after it teaches."""


class Part(Struct, frozen=True):
    """A recording's place in its file, and how to play it."""

    index: int
    inherited: int
    turns: int
    lessons: dict[str, float]


class Job(Struct, frozen=True):
    path: Path
    parts: list[Part]
    pickled: bytes = b""
    """The file's recordings, if there was room to keep them. They load several times faster than it is read."""

    @property
    def turns(self) -> int:
        return sum(part.turns - part.inherited for part in self.parts)


def outline(path: Path) -> tuple[list[Outline], bytes] | str:
    """With the recordings as `Job.pickled`. A string says why the file cannot be read."""
    try:
        recordings = logs.read(path)
    except logs.Unreadable as error:
        return str(error)
    outlines = [Outline(r.started or 0.0, r.inherited, fingerprints(r), list(waits(r))) for r in recordings]
    try:
        return outlines, pickle.dumps(recordings)
    except RecursionError:
        return outlines, b""


def waits(recording: logs.Recording) -> Iterator[tuple[str, ...]]:
    """lowtide learns idle gaps as it goes. They depend on the log alone, so no replay has to wait for another."""
    attended, gaps = False, (later - earlier for earlier, later in pairwise(times(recording.turns)))
    replies = [[b["name"] for b in reply["content"] if b["type"] == "tool_use"] for reply in recording.messages[1::2]]
    has_tools = bool(recording.tools) or any(replies)
    for calls in replies:
        kind, gap = lessons.wait_kind(calls, attended, has_tools), next(gaps, None)
        yield (*lessons.waited(kind), *(() if gap is None else lessons.returned(kind, gap)))
        attended |= not calls


def plan(files: Sequence[tuple[Path, list[Outline]]]) -> list[Job]:
    """A turn belongs to the earliest recording that holds it, and of those that began together, to the longest."""
    every = [(path, index, one) for path, outlines in files for index, one in enumerate(outlines)]
    parts: dict[Path, list[Part]] = {}
    seen: set[bytes] = set()
    learned: Counter[str] = Counter()
    for path, index, one in sorted(every, key=lambda found: (found[2].started, -len(found[2].fingerprints))):
        inherited = sum(digest in seen for digest in one.fingerprints) if one.fingerprints else one.inherited
        seen.update(one.fingerprints)
        if inherited < len(one.waits):
            parts.setdefault(path, []).append(Part(index, inherited, len(one.waits), dict(learned)))
            learned.update(lesson for wait in one.waits[inherited:] for lesson in wait)
    return [Job(path, found) for path, found in parts.items()]
