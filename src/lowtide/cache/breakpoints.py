"""Where a request's cache breakpoints go, and how long they last. None of this changes what the model reads."""

from msgspec import Struct

from lowtide.cache.idle import long_lifetime_gain, outlook
from lowtide.config import Config
from lowtide.core.situation import Situation
from lowtide.economics.forecast import HEAD, Forecast


class Breakpoints(Struct, kw_only=True):
    all: dict[int, int]
    """Every breakpoint that the request leaves with: a lifetime by position."""
    added: list[int] = []
    """The positions of lowtide's own."""
    direct_end: int | None = None
    """How far the client alone would have had the prompt cached."""
    direct_lifetime: int = 0
    injected: bool = False
    unmark_head: bool = False
    long: bool = False
    may_lengthen: bool = False
    """Only the price speaks against the long lifetime."""
    spare: int = 0
    """Slots still free."""


def of_client(situation: Situation) -> Breakpoints:
    request, rules, tip = situation.request, situation.model.rules, len(situation.thread.steps) - 1
    history = situation.history
    marks = ({HEAD: request.head_marks[-1]} if request.head_marks else {}) | history.marks
    used = len(request.head_marks) + sum(len(history.stamps[at].marks) for at in history.marks)
    if request.auto_mark or (rules.implicit and rules.cache_seconds):
        marks[tip] = request.auto_mark or rules.cache_seconds
        used += 1
    end = max(marks, default=None)
    lifetime = 0 if end is None else marks[end]
    return Breakpoints(all=marks, direct_end=end, direct_lifetime=lifetime, spare=rules.breakpoints - used)


def inject(situation: Situation, config: Config, plan: Breakpoints) -> None:
    """`cacheinject`: has the history cached for a client that does not."""
    thread, rules, standing = situation.thread, situation.model.rules, situation.thread.standing
    if "cacheinject" not in situation.active or rules.implicit:
        return
    if covers_history(situation, plan):
        reason = "client_marks"
    elif not (thread.turn or situation.request.has_tools) or situation.aside:
        reason = "may_not_continue"
    elif standing and standing.late >= config.components.cacheinject.max_late:
        reason = "comes_too_late"
    elif not rules.cache_seconds or situation.refuses("breakpoints"):
        reason = "no_cache"
    elif situation.model.rates(0) is None:
        reason = "no_prices"
    elif plan.spare <= 0:
        reason = "no_slot"
    else:
        if not plan.all and situation.request.head_chars:
            _add(plan, HEAD, rules.cache_seconds)
        _add(plan, len(thread.steps) - 1, rules.cache_seconds)
        plan.injected = True
        return
    situation.meter.decline("cacheinject", reason)


def covers_history(situation: Situation, plan: Breakpoints) -> bool:
    return bool(plan.all) and max(plan.all) >= max(0, situation.thread.last_reply)


def anchor(situation: Situation, plan: Breakpoints, forecast: Forecast) -> None:
    """Keeps within reach the entry that this request should read, and the one that the next sweep will."""
    thread, request = situation.thread, situation.request
    if not covers_history(situation, plan) or situation.refuses("breakpoints"):
        return
    standing, wanted = thread.standing, []
    swept = len(thread.sweeps) > (standing.sweeps if standing else 0)
    if standing and forecast.live and (swept or "cacheinject" in situation.active):
        entry = forecast.live[-1]
        nearest = min((at for at in plan.all if at >= entry), default=entry)
        distance = sum(step.message.positions for step in thread.steps[entry + 1 : nearest + 1])
        if entry > HEAD and distance >= situation.model.rules.lookback - 4:  # hidden rounds and notes add a few
            wanted.append(entry)
            situation.meter.add("cacheinject", "acts/fresh", not swept)
    if thread.sweeps and thread.sweeps[-1].anchor is not None:
        wanted.append(thread.sweeps[-1].anchor)
    for position in wanted:
        if position in plan.all or not (later := [at for at in plan.all if at > position]):
            continue
        if plan.spare <= 0 and len(request.head_marks) > 1 and not plan.unmark_head:
            plan.unmark_head, plan.spare = True, plan.spare + 1  # the next one covers the same text
        _add(plan, position, plan.all[min(later)])


def lengthen(situation: Situation, config: Config, plan: Breakpoints, forecast: Forecast) -> None:
    """`cachettl`: chooses the long lifetime. That means writing everything, so it is weighed only after a pause."""
    if "cachettl" not in situation.active:
        return
    if reason := _against_long(situation, config, plan, forecast):
        situation.meter.decline("cachettl", reason)
        plan.may_lengthen = reason in ("warm", "cannot_repay")
    else:
        plan.long, plan.all = True, dict.fromkeys(plan.all, situation.model.rules.long_cache_seconds)


def _against_long(situation: Situation, config: Config, plan: Breakpoints, forecast: Forecast) -> str:
    request, rules, standing = situation.request, situation.model.rules, situation.thread.standing
    rates, settings = situation.model.rates(forecast.tokens), config.components.cachettl
    if not rules.long_cache_seconds or set(plan.all.values()) != {rules.cache_seconds}:
        return "client_chose" if rules.long_cache_seconds in plan.all.values() else "not_offered"
    if request.fixed_lifetime or request.subscription or situation.refuses("breakpoints"):
        return "not_offered"
    if rates is None:
        return "no_prices"
    goes_on = bool(standing and standing.long and forecast.live)
    if not goes_on:
        if forecast.live and not (standing and standing.pinged):
            return "warm"
        max_pings = config.components.keepalive.max_pings * ("keepalive" in situation.active)
        gain = long_lifetime_gain(outlook(situation), forecast.tokens, situation.lessons, rules, rates, max_pings)
        given_up = forecast.cached * (rates.written - rates.read)  # a short entry is no help to a long one
        if situation.aside or gain <= given_up:
            return "cannot_repay"
    surcharge = (forecast.tokens - forecast.cached * goes_on) * (rates.written_long - rates.written)
    if surcharge + (standing.long_usd if standing else 0) > settings.thread_usd:
        return "thread_cap"
    return "daily_cap" if surcharge + situation.lessons.surcharged(situation.now) > settings.daily_usd else ""


def _add(plan: Breakpoints, position: int, lifetime: int) -> None:
    if plan.spare > 0:
        plan.spare -= 1
        plan.all[position] = lifetime
        plan.added.append(position)
