"""A provider's prompt cache, which bills a replay. It reads what is sent, and knows nothing of lowtide's forecasts.

It keeps its place in the last prompt, so a request costs what has changed since then.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Sequence
from itertools import compress, count, repeat
from operator import attrgetter, ne
from typing import Any

import msgspec
from msgspec import Raw, Struct

from lowtide.dialects.anthropic.messages import lifetime, unmarked
from lowtide.dialects.base import Entry, Usage
from lowtide.dialects.wire import dumps
from lowtide.evaluate.audit.prompts import tokens
from lowtide.evaluate.audit.script import Script
from lowtide.evaluate.logs.recording import Json
from lowtide.sweep.coref import Key


class _Head(Struct):
    tools: Raw = Raw(b"[]")
    system: Raw = Raw(b"[]")
    context_management: dict[str, Any] = {}
    cache_control: dict[str, Any] = {}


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


_key, _tokens, _calls = attrgetter("key"), attrgetter("tokens"), attrgetter("calls")
_head = msgspec.json.Decoder(_Head).decode


def _agreeing(old: Sequence[Entry], new: Sequence[Entry]) -> int:
    """How many entries the two begin with."""
    if old == new[: len(old)]:
        return len(old)
    return next(compress(count(), map(ne, old, new)), min(len(old), len(new)))


class Provider:
    def __init__(self, script: Script) -> None:
        self._script, self._rules = script, script.model.rules
        self._head, self._fields = b"", _Head(Raw(), Raw())
        self._automatic = 0
        """The lifetime of the breakpoint that the request asks for at its end."""
        self._clearing: tuple[int, Json] = 0, {}
        """How many of the oldest calls are cleared, and the edit that says how."""
        self._entries: Sequence[Entry] = ()
        self._prefixes = [_Prefix()]
        """The first is the tools and the system prompt; entry i ends at i + 1."""
        self._marks: dict[int, int] = {}
        self._calls: dict[str, tuple[int, str]] = {}
        """By id, each call's number and tool."""
        self._caches: dict[int, dict[int, float]] = defaultdict(dict)
        """By lifetime and prefix, when an entry expires. It serves only the lifetime that it was bought for."""
        self.visible = bytearray()
        """All that the model could read in the last prompt."""

    def bill(self, head: bytes, entries: Sequence[Entry], now: float, cached_at: float) -> Billed:
        """`head` is the request without its history. It can read what was in the cache at `cached_at`."""
        same, self._entries = _agreeing(self._entries, entries), entries
        if head != self._head:
            self._head, before, self._fields = head, self._fields, _head(head)
            self._automatic = lifetime({"cache_control": self._fields.cache_control})
            if (before.tools, before.system) != (self._fields.tools, self._fields.system):
                self._begin([*msgspec.json.decode(self._fields.tools), *msgspec.json.decode(self._fields.system)])
                same = 0
        self._read_from(same)
        if self._fields.context_management or self._clearing[1]:
            self._clear({**next(iter(self._fields.context_management.get("edits", ())), {})})
        return self._use(now, cached_at)

    def shows(self, text: bytes, likely: int) -> bool:
        """Whether the model could read `text` in the last prompt. The entry at `likely` is looked at first."""
        start, end = self._prefixes[likely : likely + 2]
        return self.visible.find(text, start.text, end.text) >= 0 or self.visible.rfind(text) >= 0

    def _begin(self, blocks: list[Json]) -> None:
        texts = [block.get("text") or dumps(unmarked(block)).decode() for block in blocks]
        self.visible[:] = "\n".join(texts).encode()
        size = self._script.unlogged + sum(tokens(text, self._script.ratio) for text in texts)
        self._prefixes = [_Prefix(hash(tuple(texts)), size, len(blocks), text=len(self.visible))]
        self._marks = {0: max(map(lifetime, blocks))}

    def _clear(self, edit: Json) -> None:
        clearing = (self._prefixes[-1].calls - edit.pop("keep")["value"], edit) if edit else (0, {})
        if clearing != self._clearing:
            untouched = min(clearing[0], self._clearing[0]) if edit == self._clearing[1] else 0
            self._clearing = clearing
            self._read_from(bisect_right(self._prefixes, untouched, key=_calls) - 1)

    def _read_from(self, start: int) -> None:
        prefixes, visible, counted, oldest = self._prefixes, self.visible, self._script.entries.count, self._clearing[0]
        if (last := prefixes[start]) is not prefixes[-1]:
            del prefixes[start + 1 :], visible[last.text :]
            self._marks = {at: seconds for at, seconds in self._marks.items() if at <= start}
        for entry in self._entries[start:]:
            message, calls, cleared = counted(entry, ()), last.calls, last.cleared
            for call_id, tool in message.calls:
                self._calls[call_id] = (calls := calls + 1), tool
                cleared += calls <= oldest and self._clears((call_id, "output"))
            if oldest and last.calls - len(message.items) < oldest:
                message = counted(entry, tuple(filter(self._clears, message.items)))
            if message.mark:
                self._marks[len(prefixes)] = message.mark
            visible += message.text
            size, positions = last.tokens + message.tokens, last.positions + message.positions
            last = _Prefix(hash((last.key, message.digest)), size, positions, calls, cleared, len(visible))
            prefixes.append(last)

    def _clears(self, item: Key) -> bool:
        (number, tool), (oldest, edit) = self._calls[item[0]], self._clearing
        if number > oldest or tool in edit.get("exclude_tools", ()):
            return False
        return item[1] == "output" or tool in edit.get("clear_tool_inputs", ())

    def _use(self, now: float, cached_at: float) -> Billed:
        """Where the providers leave a rule open, this takes the reading that is dearer for lowtide."""
        rules, prefixes, marks, tip = self._rules, self._prefixes, self._marks, len(self._prefixes) - 1
        if rules.implicit:
            marks = dict.fromkeys((0, *marks, tip), rules.cache_seconds)
        elif self._automatic:
            marks = marks | {tip: self._automatic}
        read = known = end = long_end = 0
        written = []
        for at, life in marks.items():
            if not life or (mark := prefixes[at]).tokens < rules.min_cached_tokens:
                continue
            written.append((cache := self._caches[life], at, now + life))
            end, long_end = mark.tokens, mark.tokens if life > rules.cache_seconds else long_end
            out_of_reach = -1 if rules.any_prefix else mark.positions - rules.lookback
            while at >= 0 and (prefix := prefixes[at]).positions > out_of_reach:
                at -= 1
                if prefix.key in cache:
                    known = prefix.tokens if prefix.tokens > known else known
                    if cache[prefix.key] >= cached_at:
                        cache[prefix.key], read = now + life, prefix.tokens if prefix.tokens > read else read
                        break
        for cache, at, expiry in written:
            cache[prefixes[at].key] = expiry
            if rules.any_prefix:
                shortest = bisect_left(prefixes, rules.min_cached_tokens, key=_tokens)
                cache.update(zip(map(_key, prefixes[shortest:at]), repeat(expiry)))
        long = max(0, long_end - read)
        usage = Usage(prefixes[tip].tokens - end, read, end - read - long, long)
        return Billed(usage, known - read, prefixes[tip].cleared)
