"""The co-reference index: what each tool output introduced, what used it, and what would be lost with it."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain
from math import expm1
from typing import Annotated, Literal

from msgspec import Meta, Struct

from lowtide.core.conversation import Message, Output, strings
from lowtide.core.settings import Section
from lowtide.sweep import residue
from lowtide.sweep.identifiers import MIN_LINE, bare_lines, identifiers, shape
from lowtide.sweep.need import Item, Progress, name_rates, rates
from lowtide.sweep.staleness import Action, Spent, Subjects, describe, failed

Key = tuple[str, Literal["output", "input"]]
Kind = Literal["opaque", "open", "closed", "unreferenced"]

FEW_OUTPUTS = 3
"""A name that more outputs than this hold is no evidence for the first of them."""
BULKY_INPUT = 400
"""Estimates expect a shorter tool input to stay visible."""


class Settings(Section):
    min_later_turns: Annotated[
        int, Meta(ge=0, description="An output with fewer turns after it is too young to be called unreferenced.")
    ] = 8
    closed_dist: Annotated[int, Meta(ge=1, description="Turns without a use after which an output is closed.")] = 12
    open_reps: Annotated[int, Meta(ge=1, description="An output used on this many turns stays open.")] = 3
    miss_chars: Annotated[
        int,
        Meta(ge=0, description="Characters of residue worth keeping to avoid one miss. More means fewer misses."),
    ] = 20_000
    name_list: Annotated[
        bool, Meta(description="End a residue with the names that only the hidden text holds, as an index to it.")
    ] = True
    gist_chars: Annotated[
        int, Meta(ge=0, description="Room for the lines that say why a run failed, unless it has been run again.")
    ] = 200


class Record(Struct, frozen=True):
    novel: int
    refs: int
    ref_age: int | None
    used_frac: float
    later_turns: int
    kind: Kind
    spent: Spent | None


class Estimate(Struct, frozen=True):
    chance: float
    """That hiding the item now, with its residue kept, causes a miss in the rest of the conversation."""
    residue_chars: int


class _Name(Struct, gc=False):
    """What the thread has done with one name. Items never point back, so there is no cycle to collect."""

    text: str
    shape: int
    origin: Item | None
    """The item in which it is novel."""
    debtor: Item | None = None
    stays: bool = False
    used: bool = False
    outputs: int = 0
    visible: int = 0


class _Choice(Struct):
    """What a residue holds, and the expected misses that remain."""

    lines: bool
    shapes: list[bool]
    gist: bool
    chars: int
    misses: float


class Index:
    """The evidence on one thread. Messages go in once, in order."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._now = Progress()
        self._items: dict[Key, Item] = {}
        self._names: dict[str, _Name] = {}
        self._lines: dict[int, Item | None] = {}
        """By a line's hash, the newest item that holds it, or None once it is in a residue."""
        self._subjects = Subjects()

    def add(self, message: Message) -> None:
        """Takes the next message, with its outputs as the model was shown them."""
        self._now.turn += message.role == "assistant"
        for output in message.outputs:
            self._add_output(output)
        said = identifiers("\n".join(message.texts))
        inputs = [Item(strings(call.input), self._now.turn, describe(call), is_input=True) for call in message.calls]
        asked = [identifiers(item.text) for item in inputs]
        self._use(chain(said, *asked))
        self._keep(said)
        for call, item, names in zip(message.calls, inputs, asked, strict=True):
            self._items[call.id, "input"] = item
            self._hold(item, names)
            self._now.edits += item.action.verb == "edit"

    def lean(self, call_id: str) -> None:
        """Counts a pointer to this call's output as a use of it."""
        if item := self._items.get((call_id, "output")):
            self._refer(item)

    def hide(self, key: Key, residue: str) -> None:
        """Notes that an item has been swept, and that only `residue` stays visible."""
        item = self._items[key]
        for text in item.names:
            self._names[text].visible -= 1
        self._keep(identifiers(residue))
        self._lines.update(dict.fromkeys(map(hash, bare_lines(residue))))
        item.text, item.names = "", ()

    def record(self, key: Key) -> Record:
        item, turn, settings = self._items[key], self._now.turn, self._settings
        age = None if item.last_ref is None else turn - item.last_ref
        kind: Kind
        if not item.novel and age is None:
            kind = "opaque"
        elif turn - item.turn < settings.min_later_turns:
            kind = "open"
        elif age is None:
            kind = "unreferenced"
        else:
            kind = "open" if age < settings.closed_dist or item.refs >= settings.open_reps else "closed"
        return Record(item.novel, item.refs, age, item.used / max(1, item.novel), turn - item.turn, kind, item.spent)

    def estimate(self, key: Key) -> Estimate:
        choice = self._choose(self._items[key])
        return Estimate(-expm1(-choice.misses), choice.chars)

    def residues(self, keys: Sequence[Key]) -> list[str]:
        """What to leave of each item in a batch that is swept together."""
        items = [self._items[key] for key in keys]
        leaving = Counter(chain.from_iterable(item.names for item in items))
        lost = {text for text, count in leaving.items() if (n := self._names[text]).visible == count and not n.stays}
        choices = [self._choose(item) for item in items]
        kept = [self._kept_lines(item, choice) for item, choice in zip(items, choices, strict=True)]
        lost.difference_update(identifiers("\n".join(kept)))
        for at in sorted(range(len(items)), key=lambda at: -items[at].turn):
            item, shapes = items[at], choices[at].shapes
            listed = [text for text in item.names if text in lost and shapes[self._names[text].shape]]
            lost.difference_update(listed)
            kept[at] = "\n".join(filter(None, (kept[at], residue.name_list(item.text, listed))))
        return kept

    def _choose(self, item: Item) -> _Choice:
        """Keeps each part of an item that prevents enough misses for its length."""
        settings = self._settings
        quotes, per_name = rates(item, self._now)
        if 0 < item.owed_line_chars < quotes * settings.miss_chars:
            return _Choice(True, [settings.name_list] * 5, False, item.owed_line_chars, 0.0)
        gist = item.failed and not item.spent
        choice = _Choice(False, [], gist, gist * settings.gist_chars // 2, quotes if item.owed_line_chars else 0.0)
        for rate, count, chars in zip(name_rates(per_name), item.owed_names, item.owed_name_chars, strict=True):
            listed = settings.name_list and rate * count * settings.miss_chars >= chars
            choice.shapes.append(listed)
            if listed:
                choice.chars += chars
            else:
                choice.misses += rate * count
        return choice

    def _kept_lines(self, item: Item, choice: _Choice) -> str:
        if choice.lines:
            text = _quotable(item)
            lines = enumerate(bare_lines(text))
            return residue.excerpt(text, [n for n, line in lines if self._lines.get(hash(line)) is item])
        return residue.gist(item.text, self._settings.gist_chars) if choice.gist else ""

    def _add_output(self, output: Output) -> None:
        call = self._items.get((output.call_id, "input"))
        action = call.action if call else Action("other")
        item = self._items[output.call_id, "output"] = Item(output.text, self._now.turn, action)
        item.failed = action.verb == "run" and (output.is_error or failed(output.text))
        item.subject = self._subjects.note(action, item.turn, output.is_error)
        if call:
            call.subject = item.subject
        self._hold(item, identifiers(output.text))

    def _hold(self, item: Item, texts: list[str]) -> None:
        """Makes `item` the newest holder of its names and lines."""
        is_output, known, held = not item.is_input, self._names, []
        stays = item.is_input and len(item.text) < BULKY_INPUT
        for text in texts:
            name = known.get(text)
            if name is None:
                name = known[text] = _Name(text, shape(text), item)
                item.novel += 1
            name.visible += 1
            name.outputs += is_output
            if name.outputs > FEW_OUTPUTS and name.origin and not name.used:
                name.origin.novel -= 1
                name.origin = None
            if not name.stays:
                _pass_on(name, None if stays else item)
            held.append(name.text)
        item.names = held
        holders = self._lines
        for line in bare_lines(_quotable(item)):
            if len(line) >= MIN_LINE and (holder := holders.get(key := hash(line), _NOBODY)) is not None:
                if holder is not _NOBODY:
                    holder.owed_line_chars -= len(line)
                item.owed_line_chars += len(line)
                holders[key] = item

    def _keep(self, texts: list[str]) -> None:
        """Notes names in text that is never swept."""
        for text in texts:
            name = self._names.get(text) or self._names.setdefault(text, _Name(text, shape(text), None))
            name.stays = True
            _pass_on(name, None)

    def _use(self, texts: Iterable[str]) -> None:
        origins = set()
        for name in map(self._names.get, texts):
            if name and name.origin:
                name.origin.used += not name.used
                name.used = True
                origins.add(name.origin)
        for item in origins:
            self._refer(item)

    def _refer(self, item: Item) -> None:
        item.refs += item.last_ref != self._now.turn
        item.last_ref = self._now.turn


_NOBODY = Item("", 0, Action("other"))


def _quotable(item: Item) -> str:
    return item.action.written if item.is_input and item.action.written is not None else item.text


def _pass_on(name: _Name, debtor: Item | None) -> None:
    chars = len(name.text) + 1
    if name.debtor:
        name.debtor.owed_names[name.shape] -= 1
        name.debtor.owed_name_chars[name.shape] -= chars
    if debtor:
        debtor.owed_names[name.shape] += 1
        debtor.owed_name_chars[name.shape] += chars
    name.debtor = debtor
