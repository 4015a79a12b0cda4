"""A provider's prompt cache, which bills a replay. It reads what is sent, and knows nothing of lowtide's forecasts.

It keeps its place in the last prompt, so a request costs what has changed since then.
"""

from collections.abc import Iterator, Sequence
from itertools import compress, count
from operator import ne
from typing import Any

import msgspec
from msgspec import Raw, Struct

from lowtide.core.conversation import strings
from lowtide.dialects.anthropic.messages import as_blocks, lifetime, unmarked
from lowtide.dialects.base import Entry, Usage
from lowtide.dialects.wire import dumps
from lowtide.evaluate.audit.script import Script, tokens
from lowtide.evaluate.logs.recording import Json

CLEARED = "[tool result cleared]"


class _Head(Struct):
    tools: Raw = Raw(b"[]")
    system: Raw = Raw(b"[]")
    context_management: dict[str, Any] = {}


class _Prefix(Struct, frozen=True, gc=False):
    """The prompt up to the end of one message."""

    key: int = 0
    tokens: int = 0
    positions: int = 0
    calls: int = 0
    cleared: int = 0
    text: int = 0
    """Where it ends in `Provider.visible`."""


class Billed(Struct, frozen=True):
    usage: Usage
    expired: int
    """Tokens that would have been read, had the cache not expired."""
    cleared: int


_head = msgspec.json.Decoder(_Head).decode


class Provider:
    def __init__(self, script: Script) -> None:
        self._script, self._rules = script, script.model.rules
        self._preamble: tuple[Raw, Raw] | None = None
        self._clearing: tuple[int, Json] = 0, {}
        """How many of the oldest calls are cleared, and the edit that says how."""
        self._entries: Sequence[Entry] = ()
        self._prefixes = [_Prefix()]
        """The first is the tools and the system prompt; entry i ends at i + 1."""
        self._marks: dict[int, int] = {}
        self._calls: dict[str, tuple[int, str]] = {}
        """By id, each call's number and tool."""
        self._cache: dict[tuple[int, int], float] = {}
        """By prefix and lifetime, when an entry expires."""
        self.visible = bytearray()
        """All that the model could read in the last prompt."""

    def bill(self, head: bytes, entries: Sequence[Entry], now: float, cached_at: float) -> Billed:
        """`head` is the request without its history. It can read what was in the cache at `cached_at`."""
        fields = _head(head)
        same = next(compress(count(), map(ne, entries, self._entries)), min(len(entries), len(self._entries)))
        if (preamble := (fields.tools, fields.system)) != self._preamble:
            self._preamble, same = preamble, 0
            self._begin([*msgspec.json.decode(fields.tools), *msgspec.json.decode(fields.system)])
        self._entries = entries
        self._read_from(same)
        edit = {**next(iter(fields.context_management.get("edits", ())), {})}
        clearing = (self._prefixes[-1].calls - edit.pop("keep")["value"], edit) if edit else (0, {})
        if clearing != self._clearing:
            self._clearing = clearing
            self._read_from(0)
        return self._use(now, cached_at)

    def _begin(self, blocks: list[Json]) -> None:
        texts = [block.get("text") or dumps(unmarked(block)).decode() for block in blocks]
        self.visible[:] = "\n".join(texts).encode()
        size = self._script.unlogged + sum(tokens(text, self._script.ratio) for text in texts)
        self._prefixes = [_Prefix(hash(tuple(texts)), size, len(blocks), text=len(self.visible))]
        self._marks = {0: max(map(lifetime, blocks))}

    def _read_from(self, start: int) -> None:
        prefixes, ratio = self._prefixes, self._script.ratio
        del prefixes[start + 1 :], self.visible[prefixes[start].text :]
        self._marks = {at: seconds for at, seconds in self._marks.items() if at <= start}
        for entry in self._entries[start:]:
            last, texts, positions, previous = prefixes[-1], [], prefixes[-1].positions, ""
            calls, cleared, size = last.calls, last.cleared, last.tokens
            for block in msgspec.json.decode(entry)["content"]:
                if (kind := block["type"]) == "thinking":
                    size += round(len(block["thinking"]) / ratio)
                    continue
                if kind == "text":
                    text = block["text"]
                elif kind == "tool_use":
                    calls += 1
                    self._calls[block["id"]] = calls, block["name"]
                    gone = self._clears(block["id"])
                    cleared += gone
                    gone = gone and block["name"] in self._clearing[1].get("clear_tool_inputs", ())
                    text = "" if gone else strings(block["input"])
                elif self._clears(block["tool_use_id"]):
                    text = CLEARED
                else:
                    text = "\n".join(part["text"] for part in as_blocks(block["content"]))
                if "cache_control" in block:
                    self._marks[len(prefixes)] = lifetime(block)
                texts.append(text)
                positions += kind == "text" or kind != previous  # a run of calls, or of results, is one position
                previous = kind
            self.visible += "\n".join(("", *texts)).encode()
            size += sum(tokens(text, ratio) for text in texts)
            prefixes.append(_Prefix(hash((last.key, *texts)), size, positions, calls, cleared, len(self.visible)))

    def _clears(self, call_id: str) -> bool:
        (number, tool), (oldest, edit) = self._calls[call_id], self._clearing
        return number <= oldest and tool not in edit.get("exclude_tools", ())

    def _reach(self, mark: int) -> Iterator[_Prefix]:
        """The prefixes that a breakpoint can read, longest first."""
        rules, prefixes = self._rules, self._prefixes
        for at in range(mark, -1, -1):
            if not rules.any_prefix and prefixes[mark].positions - prefixes[at].positions >= rules.lookback:
                return
            yield prefixes[at]

    def _use(self, now: float, cached_at: float) -> Billed:
        """Where the providers leave a rule open, this takes the reading that is dearer for lowtide."""
        rules, prefixes, cache = self._rules, self._prefixes, self._cache
        marks = (
            dict.fromkeys((0, *self._marks, len(prefixes) - 1), rules.cache_seconds) if rules.implicit else self._marks
        )
        marks = {at: life for at, life in marks.items() if life and prefixes[at].tokens >= rules.min_cached_tokens}
        long_end = max((prefixes[at].tokens for at, life in marks.items() if life > rules.cache_seconds), default=0)
        end = prefixes[max(marks)].tokens if marks else 0
        read = known = 0
        for at, life in marks.items():  # an entry is of use only under the lifetime that it was bought for
            for prefix in self._reach(at):
                if (expiry := cache.get((prefix.key, life))) is not None:
                    known = max(known, prefix.tokens)
                    if expiry >= cached_at:
                        cache[prefix.key, life], read = now + life, max(read, prefix.tokens)
                        break
        for at, life in marks.items():
            for prefix in self._reach(at) if rules.any_prefix else [prefixes[at]]:
                if prefix.tokens >= rules.min_cached_tokens:
                    cache[prefix.key, life] = now + life
        long = max(0, long_end - read)
        usage = Usage(prefixes[-1].tokens - end, read, end - read - long, long)
        return Billed(usage, known - read, prefixes[-1].cleared)
