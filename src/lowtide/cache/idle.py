"""The arithmetic of idle time: how long to keep pinging, and which cache lifetime is the better bet."""

from functools import partial

from lowtide.core.situation import Situation
from lowtide.economics.forecast import Forecast, turns_left
from lowtide.economics.lessons import Gaps, wait_kind
from lowtide.economics.models import Rates
from lowtide.sweep.candidates import COMPONENTS as SWEEPERS

MARGIN = 15
"""Seconds before expiry at which a ping leaves."""
TURN_TOKENS = 1000
"""What a turn is taken to add before any has been seen."""


def best_pings(gaps: Gaps, idle: float, lifetime: int, ping: float, rewrite: float, limit: int) -> tuple[int, float]:
    """How many pings to send from `idle` seconds on, the first of them now, and the expected cost of that plan.

    A ping that would not pay alone may pay as the first of several, so every count up to `limit` is tried.
    """
    best, spent = (0, gaps.later_than(idle + MARGIN) * rewrite), 0.0
    for count in range(1, limit + 1):
        at = idle + (count - 1) * (lifetime - MARGIN)
        spent += (gaps.later_than(at) + gaps.never) * ping
        if spent > best[1]:
            break
        best = min(best, (count, spent + gaps.later_than(at + lifetime) * rewrite), key=lambda plan: plan[1])
    return best


def long_lifetime_gain(situation: Situation, forecast: Forecast, rates: Rates, max_pings: int) -> float:
    """The expected dollars saved over the rest of a thread by writing all of it for the long lifetime."""
    thread, rules = situation.thread, situation.model.rules
    for_person = (thread.answered + 0.2) / (thread.turn + 2)
    kind = partial(wait_kind, attended=thread.answered > 0, has_tools=situation.request.has_tools)
    shares = {kind(["any"]): 1 - for_person, kind([]): for_person}

    def idle_cost(lifetime: int, write: float) -> float:
        """Per token and turn."""
        terms = lifetime - MARGIN, lifetime, rates.read, write - rates.read, max_pings
        return sum(share * best_pings(situation.lessons.gaps(wait), *terms)[1] for wait, share in shares.items())

    turns, sweeps = turns_left(thread.turn), situation.may_hide and not situation.active.isdisjoint(SWEEPERS)
    growth = ((thread.weight - thread.steps[0].message.chars) / forecast.ratio + TURN_TOKENS) / (thread.turn + 1)
    # Sweeps hold the size about level, and write what they keep a second time.
    size, written = forecast.tokens + turns * growth / 2 * (not sweeps), forecast.tokens + turns * growth * (1 + sweeps)
    avoided = idle_cost(rules.cache_seconds, rates.written) - idle_cost(rules.long_cache_seconds, rates.written_long)
    given_up = forecast.cached * (rates.written - rates.read)  # a short entry is no help to a long one
    return turns * size * avoided - written * (rates.written_long - rates.written) - given_up
