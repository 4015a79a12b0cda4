"""What goes into a reducer, and what comes out."""

from collections.abc import Callable, Reversible
from typing import Generic, Literal, Protocol, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from lowtide.core.conversation import Call
from lowtide.reducers.calls import Kind

S = TypeVar("S")
Reason = Literal[
    "already_shaped",  # it holds a marker
    "asked_again",  # the agent has shown that it wants to see the text itself
    "cannot_expand",
    "error",
    "failed_call",
    "instructions",
    "no_match",
    "not_smaller",
    "source",  # it is, or may be, text that an edit will quote
    "too_large",
    "too_small",
    "unverified",  # the inverse or equivalence check failed
]


class Earlier(Struct):
    """An output of this thread that the model can still see."""

    call: Call | None
    original: str
    shown: str
    turn: int
    call_id: str
    digests: bytes = b""
    """Filled in by `pointers.holding`."""


class Context(Struct, frozen=True):
    """All that a reducer may know besides the text."""

    call: Call | None
    """None when unknown, or for command output that arrives as plain user text."""
    is_error: bool
    turn: int
    earlier: Reversible[Earlier]
    """Oldest first."""
    marker: Callable[[str, int], str] | None
    """Makes this output's marker from what is hidden and its size. None forbids loss."""


class Shaped(Struct, frozen=True):
    """An output as the model will see it."""

    text: str
    saved: dict[str, int]
    """Characters saved, by reducer."""
    declined: dict[str, str]
    """A `Reason` for each reducer that saved nothing."""
    lossy: bool
    """Whether the original must be stored."""
    leans_on: tuple[str, ...]
    """The call ids of the earlier outputs that it points to."""
    seconds: dict[str, float] = {}
    """Taken by each reducer that ran."""


class Draft(Struct, frozen=True, cache_hash=True):
    """What a tool printed, out of its envelope and part way down the chain."""

    text: str
    original: str
    kind: Kind
    numbers: range | tuple[int, ...] | None
    """Where each line, and the line after the last, starts in the stored output. None if lines were rearranged."""
    leans_on: tuple[str, ...] = ()

    def rearranged(self, text: str) -> "Draft":
        return replace(self, text=text, numbers=None)


class Reducer(Protocol):
    """Built as `cls(settings)`. A lossy one is called only with a `context.marker`."""

    name: str
    lossless: bool

    def reduce(self, draft: Draft, context: Context) -> Draft | Reason: ...


class Configured(Generic[S]):
    """A reducer that needs nothing but its settings."""

    def __init__(self, settings: S) -> None:
        self.settings = settings
