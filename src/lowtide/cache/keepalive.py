"""`keepalive`: resends a thread's last request for no output just before its cache expires, while that pays."""

from collections.abc import Callable

from msgspec.structs import replace

from lowtide.assist.settings import SWEEP
from lowtide.cache.idle import MARGIN, best_pings, long_lifetime_gain
from lowtide.core.engine import DAY, Engine
from lowtide.core.ports import Row
from lowtide.core.records import Offer
from lowtide.core.turn import Turn
from lowtide.dialects.base import Usage, Wire
from lowtide.economics import forecast
from lowtide.economics.lessons import Lessons
from lowtide.economics.models import Rates
from lowtide.ledger import books

NAME = "keepalive"

TRANSIT = 5
"""Seconds that a ping needs to arrive. Later than that it would pay for a full write."""


class Idle:
    """A thread between a reply and its next request."""

    def __init__(self, turn: Turn, wire: Wire, row: Row, offer: Offer, finished: bool) -> None:
        # Only the request as it left is kept, not the client's as well.
        request = replace(turn.request, body=b"", fields={}, entries=())
        inbound = replace(turn.inbound, body=b"", history=None)
        self.turn = replace(turn, inbound=inbound, request=request, entries=(), wire=wire, spare_time=None)
        self._row, self.offer, self.finished = row, offer, finished
        self._marks = turn.breakpoints.all
        self._lifetime = self._marks[max(self._marks)] if self._marks else 0
        self._refreshed, self._pings = turn.at, 0
        self.size = len(wire.body)
        self.thread = turn.inbound.tenant, offer.terms.thread

    @property
    def due(self) -> float | None:
        """When to call `ping`, if ever."""
        wanted = {NAME, SWEEP} & self.turn.active and self.offer.standing.cached and self._lifetime > 2 * MARGIN
        return self._refreshed + self._lifetime - MARGIN if wanted else None

    @property
    def observed(self) -> bool:
        """Its pings are priced, and never sent."""
        return self.offer.terms.observe

    def ping(self, engine: Engine, clock: Callable[[], float]) -> Wire | None:
        """The request to send now. None, with the reason booked, ends the pinging."""
        if NAME not in self.turn.active:
            return None
        wire = self.turn.inbound.dialect.ping(self.turn.wire)
        reason = self._objection(engine, clock()) if wire else "not_supported"
        if not reason and clock() > self._refreshed + self._lifetime - TRANSIT:
            reason = "too_late"
        if not reason:
            return wire
        turn = self._metered(engine, clock())
        turn.meter.decline(NAME, reason)
        engine.record(self.thread[0], self.offer.terms, books.line(turn, "note", self.thread[1], Usage(), 0.0, 0.0))
        return None

    def has_ended(self, engine: Engine) -> bool:
        return self.finished or engine.store.tip(*self.thread) != self._row.key

    def _objection(self, engine: Engine, now: float) -> str:
        turn, standing, settings = self.turn, self.offer.standing, engine.config.components.keepalive
        rates, lessons = turn.model.rates(standing.tokens), engine.lessons(turn.inbound.tenant, now)
        if lessons.is_final(standing.wait) or self.has_ended(engine):
            return "thread_ended"
        if turn.request.subscription and not settings.subscriptions:
            return "subscription"
        if rates is None:
            return "no_prices"
        if any(lessons.mistaken(turn.route)):
            return "cache_unpredictable"
        price = rates.cost(Usage(fresh=standing.tokens - standing.cached, read=standing.cached))
        # A cold cache is a free sweep, so only what would outlast one is worth keeping.
        kept = standing.cached - turn.sweepable / turn.forecast.ratio
        rewrite = kept * (rates.written_long if self._lifetime > turn.model.rules.cache_seconds else rates.written)
        rewrite -= self._chance_to_lengthen(engine, lessons, rates, kept)
        [gaps], limit = turn.outlook.gaps(lessons, standing.wait), settings.max_pings - self._pings
        if not best_pings(gaps, now - standing.at, self._lifetime, price, rewrite - kept * rates.read, limit)[0]:
            return "cannot_repay" if limit > 0 else "max_pings"
        # A run without a pause is weak evidence: alone, it does not make a long shot of its first slow command.
        likely = any(view.later_than(now - standing.at) >= view.never for view in (gaps, lessons.gaps(standing.wait)))
        if not likely and price - standing.saved_usd > settings.max_loss * standing.direct_usd:
            return "risk_limit"
        if standing.ping_usd + price > settings.thread_usd:
            return "thread_cap"
        return (
            "daily_cap"
            if engine.store.spent(turn.inbound.tenant, "ping", now - DAY) + price > settings.daily_usd
            else ""
        )

    def _chance_to_lengthen(self, engine: Engine, lessons: Lessons, rates: Rates, tokens: float) -> float:
        """What expiry is worth: a thread that must be written anyway moves to the long lifetime for little."""
        turn, rules = self.turn, self.turn.model.rules
        if not turn.breakpoints.may_lengthen:
            return 0.0
        max_pings = engine.config.components.keepalive.max_pings
        return max(0.0, long_lifetime_gain(turn.outlook, tokens, lessons, rules, rates, max_pings))

    def answered(self, engine: Engine, at: float, body: bytes | None) -> bool:
        """Books a ping sent at `at`; `body` is None if it failed. Returns whether the cache is still alive."""
        standing = self.offer.standing
        splicer = self.turn.inbound.dialect.splicer(False, False)
        splicer.feed(body or b"")
        usage = (
            Usage(standing.tokens - standing.cached, standing.cached) if self.observed else splicer.end_round().billed
        )
        return self.book(engine, at, usage)

    def book(self, engine: Engine, at: float, usage: Usage) -> bool:
        turn, standing = self._metered(engine, at), self.offer.standing
        cost, hit = turn.model.cost(usage) or 0.0, usage.read >= books.HIT * standing.cached
        turn.meter.add(NAME, "acts/fresh")
        turn.meter.add(NAME, "net_usd", -cost)
        turn.meter.add(NAME, "spent_usd", cost)
        turn.meter.add(NAME, "pings/hit" if hit else "pings/missed" if usage.input else "pings/failed")
        standing = replace(standing, ping_usd=standing.ping_usd + cost, saved_usd=standing.saved_usd - cost)
        standing = replace(standing, pinged=standing.pinged or usage.input > 0)
        self.offer, self._refreshed, self._pings = replace(self.offer, standing=standing), at, self._pings + 1
        row = self.refresh(at) if usage.input else replace(self._row, value=self.offer)
        usage, cost = (Usage(), 0.0) if self.observed else (usage, cost)
        line = books.line(turn, "ping", self.thread[1], usage, 0.0, cost)
        engine.record(self.thread[0], self.offer.terms, line, [row])
        return hit

    def refresh(self, at: float) -> Row:
        """Notes that the last request was sent again at `at`, and returns the row that says so."""
        alive = [entry for entry in self.offer.standing.entries if entry.expires > at]
        standing = replace(self.offer.standing, entries=forecast.after(alive, self._marks.items(), at))
        self.offer = replace(self.offer, standing=standing)
        return replace(self._row, value=self.offer)

    def _metered(self, engine: Engine, at: float) -> Turn:
        return replace(self.turn, at=at, meter=engine.meter())
