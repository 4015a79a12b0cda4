"""What `dedup` and `xdedup` share: which outputs may be pointed to, and how the model is told."""

import re
from array import array
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice, repeat
from math import inf

from lowtide.core.pure import pure
from lowtide.reducers.base import Context, Earlier
from lowtide.reducers.calls import label, target
from lowtide.reducers.envelope import payloads
from lowtide.reducers.textclean import STYLE

MAX_OUTPUTS = 200
ASKED_AGAIN_TURNS = 2
POINTER = re.compile(r"\[lowtide: [^\n]{0,60}?same as ")
FAILED_EDIT = re.compile(r"to replace not found|No replacement was performed|Failed to find|Could not find old")


def recent(context: Context, turns: int, shortest: int = 0, longest: float = inf) -> list[Earlier]:
    """The outputs of the last `turns` turns that have such a length, latest first."""
    oldest, found = context.turn - turns, []
    for earlier in islice(reversed(context.earlier), MAX_OUTPUTS):
        if earlier.turn < oldest:
            break
        if shortest <= len(earlier.original) <= longest:
            found.append(earlier)
    return found


def holding(outputs: Sequence[Earlier], probes: Iterable[bytes]) -> list[tuple[int, Earlier]]:
    """Those of `outputs` that hold some of the digests in `probes`, each with how many. Most often none does."""
    for earlier in outputs:
        earlier.digests = earlier.digests or _digests(earlier.original)
    together = b"".join([earlier.digests for earlier in outputs])
    if not (held := list(filter(together.__contains__, probes))):
        return []
    return [(hits, earlier) for earlier in outputs if (hits := sum(map(earlier.digests.__contains__, held)))]


@pure
def _digests(output: str) -> bytes:
    """The `digest` of all that a tool printed, and of each `bare` line: a small fraction of the text to search."""
    texts = [payload.text for payload in payloads(output)]
    lines = STYLE.sub("", "\n".join(texts)).split("\n")
    return array("q", map(hash, chain(texts, bare(lines)))).tobytes()


def digest(text: str) -> bytes:
    return array("q", [hash(text)]).tobytes()


def bare(lines: Iterable[str]) -> Iterator[str]:
    """Without what may be line numbers, which differ between two views of one file."""
    return map(str.lstrip, lines, repeat("0123456789 →\t:"))


def pointer(earlier: Earlier, context: Context) -> str:
    age = context.turn - earlier.turn
    when = "above" if age < 1 else "1 turn back" if age == 1 else f"{age} turns back"
    return f"same as {label(earlier.call)} {when}"


def asked_again(context: Context) -> bool:
    """Whether the agent has just had a pointer for this very thing, or has just misquoted a file in an edit."""
    about = target(context.call) or (context.call and context.call.input)
    return any(
        FAILED_EDIT.search(earlier.original, 0, 200)
        or (POINTER.search(earlier.shown) and (target(earlier.call) or (earlier.call and earlier.call.input)) == about)
        for earlier in recent(context, ASKED_AGAIN_TURNS)
    )
