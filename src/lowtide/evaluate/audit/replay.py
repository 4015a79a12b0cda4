"""Plays one script, direct or through the core, on virtual time."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from msgspec import Struct, field
from msgspec.structs import replace

from lowtide.cache.idle import MARGIN
from lowtide.cache.keepalive import Idle
from lowtide.config import Config
from lowtide.core import expand
from lowtide.core.engine import Engine
from lowtide.core.exchange import Exchange
from lowtide.core.markers import original_id
from lowtide.core.ports import LOCAL
from lowtide.core.turn import Inbound
from lowtide.dialects.base import Entry, Reply, Usage
from lowtide.evaluate.audit.needs import Need
from lowtide.evaluate.audit.played import Played
from lowtide.evaluate.audit.prompts import tokens
from lowtide.evaluate.audit.provider import Billed, Provider
from lowtide.evaluate.audit.reducing import sharing
from lowtide.evaluate.audit.script import Beat, Script
from lowtide.evaluate.audit.store import OneThread, Scratch
from lowtide.sweep.coref import Key

PARTS = ("reads", "writes", "expiry", "uncached", "output", "pings", "expands")
IDLE_SECONDS = 4 * 3600
"""How long each conversation is followed past its end, so that pings that were in vain are billed."""
EXPAND_CALL_TOKENS = 80


def _sums() -> defaultdict[str, float]:
    return defaultdict(float)


class Bill(Struct):
    """What one conversation cost, in dollars."""

    parts: defaultdict[str, float] = field(default_factory=_sums)
    components: defaultdict[str, float] = field(default_factory=_sums)
    """The net that the ledger books for each, less the expands that it caused."""
    head_token: float = 0.0
    """What one more token of tool definitions would have added."""
    misses: int = 0
    sweeps: int = 0
    pings: int = 0

    @property
    def usd(self) -> float:
        return sum(self.parts.values())

    def charge(self, script: Script, billed: Billed, output: int) -> float:
        """Adds a turn, and returns the mean price of its input tokens."""
        usage, parts = billed.usage, self.parts
        rates = script.model.rates(prompt := usage.input)
        assert rates
        written = usage.written * rates.written + usage.written_long * rates.written_long
        write_rate = written / (usage.written + usage.written_long) if written else rates.fresh
        parts["reads"] += usage.read * rates.read
        parts["writes"] += written - billed.expired * write_rate
        parts["expiry"] += billed.expired * write_rate
        parts["uncached"] += usage.fresh * rates.fresh
        parts["output"] += output * rates.output
        self.head_token += rates.read if usage.read else write_rate
        return (usage.read * rates.read + written + usage.fresh * rates.fresh) / prompt


def direct(script: Script) -> Bill:
    provider, bill = Provider(script), Bill()
    for number, (beat, entries) in enumerate(script.requests()):
        billed = provider.bill(script.head, entries, beat.at, beat.cached_at)
        if number >= script.inherited:
            bill.charge(script, billed, beat.output)
    return bill


class Replay:
    """A host of the core. A recorded model never calls the expand tool, so the calls that it would need are priced."""

    def __init__(self, script: Script, config: Config, lessons: Mapping[str, float]) -> None:
        self._script, self._provider, self._dialect = script, Provider(script), Played(script)
        self.engine = Engine(config, Scratch(lessons), None, sharing(config, script.reduced), OneThread)
        self._history = history = self.engine.read.follow(LOCAL, self._dialect, self._dialect.head)
        self._inbound = Inbound(
            dialect=self._dialect, body=script.head, headers={}, tenant=LOCAL, upstream="replay", history=history
        )
        self._bill = Bill()
        self._last: Exchange | None = None
        self._swept_by: dict[Key, str] = {}
        self._fetched = bytearray()
        self._carried = _sums()
        """By the component that hid them, the tokens that expands have brought back for good."""

    def run(self) -> Bill:
        script = self._script
        for number, (beat, entries) in enumerate(script.requests()):
            if number == script.inherited:  # those before only bring the journal and the cache to where they were
                self._bill = Bill()
                self.engine.totals.clear()
            self._wait(beat.at)
            self._turn(beat, entries)
        self._wait(script.beats[-1].at + IDLE_SECONDS)
        for path, value in self.engine.totals.items():
            if path.startswith("components/") and path.endswith("/net_usd"):
                self._bill.components[path.split("/")[1]] += value
        self._bill.sweeps = round(self.engine.totals["sweeps"])
        return self._bill

    def _wait(self, until: float) -> None:
        if not (last := self._last) or until - last.turn.at + MARGIN < min(last.turn.breakpoints.all.values() or [0]):
            return  # nothing can be due
        idle = last.idle()
        while idle and (due := idle.due) is not None and due <= until and self._ping(idle, last.turn.entries, due):
            pass

    def _ping(self, idle: Idle, sent: Sequence[Entry], now: float) -> bool:
        if not (wire := idle.ping(self.engine, lambda: now)):
            return False
        billed = self._provider.bill(wire.body, sent, now, now)
        self._bill.parts["pings"] += self._script.model.cost(billed.usage) or 0.0
        self._bill.pings += 1
        return idle.book(self.engine, now, billed.usage)

    def _turn(self, beat: Beat, entries: Sequence[Entry]) -> None:
        dialect = self._dialect
        self._history.request = replace(dialect.head, entries=entries)
        self.engine.read.extend(self._history)
        turn = self.engine.open(self._inbound, beat.at)
        billed = self._provider.bill(turn.wire.body, turn.entries, beat.at, beat.cached_at)
        usage = replace(billed.usage, output=beat.output)
        dialect.reply = Reply(
            entry=beat.reply,
            complete=True,
            has_client_calls=beat.has_calls,
            usage=usage,
            billed=usage,
            cleared=billed.cleared,
        )
        self._last = exchange = Exchange(self.engine, turn)
        exchange.begin_round(streamed=False)
        exchange.end_round()
        for sweep in turn.new_sweeps:
            self._swept_by |= {(drop.call_id, drop.side): drop.component for drop in sweep.drops}
        rate = self._bill.charge(self._script, billed, beat.output)
        for component, carried in self._carried.items():
            self._charge_expand(component, carried * rate)
        self._fetch(beat.needs, billed.usage.input)

    def _fetch(self, needs: Sequence[Need], prompt: int) -> None:
        """A miss costs one more request, and the whole of each item that it needs comes back and stays."""
        fetched = _sums()
        for need in needs:
            if not self._provider.shows(need.text, need.position) and need.text not in self._fetched:
                self._fetched += need.whole.encode() + b"\n"
                fetched[self._hider(need)] += tokens(need.whole, self._script.ratio)
        if not fetched:
            return
        size, model = round(sum(fetched.values())), self._script.model
        again = Usage(read=prompt + round(sum(self._carried.values())), written=size + EXPAND_CALL_TOKENS)
        again = again if model.rules.cache_seconds else Usage(fresh=again.input)
        dollars = model.cost(replace(again, output=EXPAND_CALL_TOKENS)) or 0.0
        self._bill.misses += 1
        for component, part in fetched.items():
            self._charge_expand(component, dollars * part / size)
            self._carried[component] += part

    def _hider(self, need: Need) -> str:
        original = self.engine.store.original(LOCAL, original_id(need.whole))
        return self._swept_by.get(need.holder) or (original.component if original else expand.NAME)

    def _charge_expand(self, component: str, dollars: float) -> None:
        self._bill.parts["expands"] += dollars
        self._bill.components[component] -= dollars
