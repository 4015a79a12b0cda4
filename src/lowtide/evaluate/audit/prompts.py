"""A prompt's messages as a provider reads and counts them."""

from collections.abc import Sequence

from msgspec import Struct

from lowtide.core.conversation import strings
from lowtide.dialects.anthropic.messages import Json, as_blocks, lifetime
from lowtide.sweep.coref import Key

BLOCK_TOKENS = 8
CLEARED = {"input": "", "output": "[tool result cleared]"}


def tokens(text: str, ratio: float) -> int:
    return int(len(text) / ratio) + BLOCK_TOKENS


class Counted(Struct, frozen=True, gc=False):
    """One message."""

    text: bytes
    digest: int
    tokens: int
    positions: int
    mark: int
    """The lifetime of its breakpoint, or 0."""
    calls: Sequence[tuple[str, str]]
    """Each one's id and tool."""
    items: Sequence[Key]
    """What the provider could clear of it."""


def count(message: Json, ratio: float, cleared: tuple[Key, ...]) -> Counted:
    texts, calls = [], []
    items: list[Key] = []
    size = positions = mark = 0
    previous = ""
    for block in message["content"]:
        if (kind := block["type"]) == "thinking":
            size += round(len(block["thinking"]) / ratio)
            continue
        if kind == "text":
            text = block["text"]
        elif kind == "tool_use":
            calls.append((block["id"], block["name"]))
            items.append((block["id"], "input"))
            text = strings(block["input"])
        else:
            items.append((block["tool_use_id"], "output"))
            text = "\n".join([part["text"] for part in as_blocks(block["content"])])
        if kind != "text" and items[-1] in cleared:
            text = CLEARED[items[-1][1]]
        if "cache_control" in block:
            mark = lifetime(block)
        texts.append(text)
        size += tokens(text, ratio)
        positions += kind == "text" or kind != previous  # a run of calls, or of results, is one position
        previous = kind
    return Counted("\n".join(("", *texts)).encode(), hash(tuple(texts)), size, positions, mark, calls, items)
