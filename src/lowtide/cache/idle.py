"""The arithmetic of idle time: how long to keep pinging, and which cache lifetime is the better bet."""

from functools import partial

from msgspec import Struct

from lowtide.core.situation import Situation
from lowtide.economics.forecast import turns_left
from lowtide.economics.lessons import Gaps, Lessons, wait_kind
from lowtide.economics.models import Rates, Rules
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


class Outlook(Struct, frozen=True):
    """What a thread's past says of its future."""

    turn: int
    answered: int
    """How many of its replies a person has answered."""
    has_tools: bool
    growth: float
    """Tokens that a turn adds."""
    sweeps: bool


def outlook(situation: Situation, ratio: float) -> Outlook:
    thread = situation.thread
    growth = ((thread.weight - thread.steps[0].message.chars) / ratio + TURN_TOKENS) / (thread.turn + 1)
    sweeps = situation.may_hide and not situation.active.isdisjoint(SWEEPERS)
    return Outlook(thread.turn, thread.answered, situation.request.has_tools, growth, sweeps)


def long_lifetime_gain(
    ahead: Outlook, tokens: float, lessons: Lessons, rules: Rules, rates: Rates, max_pings: int
) -> float:
    """The expected dollars saved over the rest of a thread if `tokens`, due to be written, get the long lifetime."""
    for_person = (ahead.answered + 0.2) / (ahead.turn + 2)
    kind = partial(wait_kind, attended=ahead.answered > 0, has_tools=ahead.has_tools)
    waits = (lessons.gaps(kind(["any"])), 1 - for_person), (lessons.gaps(kind([])), for_person)

    def idle_cost(lifetime: int, write: float) -> float:
        """Per token and turn."""
        terms = lifetime - MARGIN, lifetime, rates.read, write - rates.read, max_pings
        return sum(share * best_pings(gaps, *terms)[1] for gaps, share in waits)

    avoided = idle_cost(rules.cache_seconds, rates.written) - idle_cost(rules.long_cache_seconds, rates.written_long)
    turns = turns_left(ahead.turn)
    # Sweeps hold the size about level, and write what they keep a second time.
    size = tokens + turns * ahead.growth / 2 * (not ahead.sweeps)
    written = tokens + turns * ahead.growth * (1 + ahead.sweeps)
    return turns * size * avoided - written * (rates.written_long - rates.written)
