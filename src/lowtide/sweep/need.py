"""How likely a later turn is to need what only one item still shows.

Two Poisson models share one set of features: one for an edit quoting the item's lines, one for the use of its names.
`bench/fit_need.py` fits their weights.
"""

from collections.abc import Sequence
from math import exp, log
from operator import mul
from typing import NamedTuple

from msgspec import Struct, field

from lowtide.sweep.identifiers import Shape
from lowtide.sweep.staleness import Action, Spent, Subject, spent
from lowtide.sweep.weights import NAME_WEIGHTS, QUOTE_WEIGHTS, SHAPE_WEIGHTS


class Item(Struct, eq=False):
    """One side of a tool call, and the evidence gathered on it."""

    text: str
    turn: int
    action: Action
    is_input: bool = False
    failed: bool = False
    subject: Subject = field(default_factory=Subject)
    names: Sequence[str] = ()
    novel: int = 0
    used: int = 0
    refs: int = 0
    last_ref: int | None = None
    # The newest holder of a name or line answers for it, unless text that always stays holds it too.
    owed_names: list[int] = field(default_factory=lambda: [0] * len(Shape))
    owed_name_chars: list[int] = field(default_factory=lambda: [0] * len(Shape))
    owed_line_chars: int = 0

    @property
    def spent(self) -> Spent | None:
        return None if self.is_input else spent(self.action, self.subject, self.turn, self.failed)


class Progress(Struct):
    """How far the thread has come."""

    turn: int = 0
    edits: int = 0


FEATURES = (
    "bias",
    "log_lines",
    "log_names",
    "written",
    "read",
    "edit_echo",
    "search",
    "spent",
    "log_file_edits",
    "log_file_idle",
    "log_age",
    "log_refs",
    "log_turn",
    "log_edit_rate",
)


def features(item: Item, now: Progress) -> tuple[float, ...]:
    verb, subject, age = item.action.verb, item.subject, now.turn - item.turn
    return (
        1.0,
        log(1 + item.owed_line_chars / 50),
        log(1 + sum(item.owed_names)),
        verb == "edit" and item.is_input,
        verb == "read",
        verb == "edit" and not item.is_input,
        verb == "search",
        item.spent is not None,
        log(1 + subject.edits),
        log(1 + (now.turn - subject.touched if item.action.paths else age)),
        log(1 + age),
        log(1 + item.refs),
        log(1 + now.turn),
        log((1 + now.edits) / (10 + now.turn)),
    )


class Rates(NamedTuple):
    """Expected misses over the rest of the conversation if the item is hidden and leaves nothing."""

    quotes: float
    per_name: float
    """For each owed name, before its shape is weighed."""


def rates(item: Item, now: Progress) -> Rates:
    x = features(item, now)
    return Rates(exp(sum(map(mul, x, QUOTE_WEIGHTS))), exp(sum(map(mul, x, NAME_WEIGHTS))))


def name_rates(per_name: float) -> list[float]:
    return [per_name * weight for weight in SHAPE_WEIGHTS]
