"""A recording made ready to play: the requests that its client sent, when, and what came back."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from statistics import median
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from lowtide.config import Config
from lowtide.core.conversation import Message
from lowtide.dialects.anthropic import Anthropic, messages, request
from lowtide.dialects.base import Dressing, Entry, Headers, Request, Wire
from lowtide.dialects.wire import dumps
from lowtide.economics import models
from lowtide.economics.forecast import PLAUSIBLE
from lowtide.evaluate.audit import needs
from lowtide.evaluate.logs import Recording, Turn
from lowtide.evaluate.logs.recording import Json

Provider = Literal["anthropic", "openai"]

CHARS_PER_TOKEN: dict[Provider, float] = {"anthropic": 2.8, "openai": 3.7}
BLOCK_TOKENS = 8
STAND_IN_TOKENS = 18_000
"""A coding agent's system prompt and tools, for a log that neither holds nor counts them."""
UNTIMED_SECONDS = 10
MEASURABLE_CHARS = 2000
"""A message this long shows how many characters make a token."""
REASONING = {"type": "thinking", "thinking": "", "signature": "-"}


class Beat(Struct, frozen=True):
    """One turn."""

    at: float
    prompt: bytes
    marked: bytes
    """The prompt while it is the newest message, with the client's cache breakpoint."""
    reply: bytes
    content: list[Json]
    output: int
    needs: list[needs.Need]


class Script(Struct, frozen=True, kw_only=True):
    model: models.Model
    provider: Provider
    head: bytes
    """A request with no history."""
    ratio: float
    unlogged: int
    """Tokens before the history that the log does not hold."""
    beats: list[Beat]
    inherited: int

    def requests(self) -> Iterator[tuple[Beat, list[Entry]]]:
        history: list[Entry] = []
        for beat in self.beats:
            yield beat, [*history, beat.marked]
            history += beat.prompt, beat.reply


def tokens(text: str, ratio: float) -> int:
    return int(len(text) / ratio) + BLOCK_TOKENS


def provider_of(model: str) -> Provider:
    return "anthropic" if "claude" in model.lower() else "openai"


def priced(name: str, config: Config) -> models.Model:
    """Harnesses put a router's name first, as in "openrouter/openai/gpt-5"."""
    name = name if name in config.models else name.rpartition("/")[2]
    return models.resolve(name, provider_of(name), config.models.get(name))


def times(turns: Sequence[Turn]) -> list[float]:
    found, now = [], 0.0
    for turn in turns:
        now = now + UNTIMED_SECONDS if turn.at is None else max(now, turn.at)
        found.append(now)
    return found


def prepare(recording: Recording, model: models.Model, own: bool) -> Script:
    """Only on its `own` model do a log's token counts, and the cache lifetime that it bought, hold."""
    provider, read = provider_of(model.name), list(needs.messages(recording))
    usages = [turn.usage if own else None for turn in recording.turns]
    counted = [usage.input + usage.cache_read + usage.cache_write if usage else 0 for usage in usages]
    texts = [[*message.texts, *needs.items(message).values()] for message in read]
    ratio = _ratio(texts, counted) or CHARS_PER_TOKEN[provider]
    long = 2 * sum(u.cache_write_1h for u in usages if u) > sum(u.cache_write for u in usages if u)
    lifetime = 0 if model.rules.implicit else model.rules.long_cache_seconds if long else model.rules.cache_seconds
    mark = {"cache_control": messages.cache_control(lifetime)} if lifetime else {}

    tools, system = recording.tools or _stand_in_tools(read), recording.system or "-"
    unlogged = 0 if recording.system else STAND_IN_TOKENS
    if counted[0]:
        logged = [system, *(dumps(tool).decode() for tool in tools), *texts[0]]
        unlogged = max(0, counted[0] - sum(tokens(text, ratio) for text in logged))
    head = {"model": model.name, "system": [{"type": "text", "text": system, **mark}], "tools": tools, "messages": []}

    beats, history = [], needs.Needs()
    for number, at in enumerate(times(recording.turns)):
        prompt, reply = recording.messages[2 * number : 2 * number + 2]
        marked = prompt | {"content": [*prompt["content"][:-1], prompt["content"][-1] | mark]}
        content = [REASONING] * model.rules.bound + reply["content"]
        usage, said = recording.turns[number].usage, sum(tokens(text, ratio) for text in texts[2 * number + 1])
        output = max(said, usage.output if usage else 0)  # some logs count only a reply's first tokens
        history.add(read[2 * number])
        taken = history.add(read[2 * number + 1])
        beats.append(
            Beat(at, dumps(prompt), dumps(marked), dumps(reply | {"content": content}), content, output, taken)
        )
    return Script(
        model=model,
        provider=provider,
        head=dumps(head),
        ratio=ratio,
        unlogged=unlogged,
        beats=beats,
        inherited=recording.inherited,
    )


def _stand_in_tools(read: Sequence[Message]) -> list[Json]:
    names = sorted({call.name for message in read for call in message.calls})
    return [{"name": name, "input_schema": {"type": "object"}} for name in names]


def _ratio(texts: Sequence[Sequence[str]], counted: Sequence[int]) -> float | None:
    """The median, because reasoning and images add tokens to some turns and no characters."""
    ratios = []
    for turn, (before, after) in enumerate(pairwise(counted)):
        added = [*texts[2 * turn + 1], *texts[2 * turn + 2]]
        chars, grown = sum(map(len, added)), after - before - BLOCK_TOKENS * len(added)
        if before and chars >= MEASURABLE_CHARS and PLAUSIBLE[0] * grown < chars < PLAUSIBLE[1] * grown:
            ratios.append(chars / grown)
    return median(ratios) if ratios else None


class Played(Anthropic):
    """A script's dialect. A replay has the history in pieces, so no body is joined only to be split again.

    Every recording has Anthropic's shape. Under OpenAI's rules it gets no breakpoints, clearing or pings.
    """

    def __init__(self, script: Script) -> None:
        self.provider, self.can_clear = script.provider, script.provider == "anthropic"
        head = request.parse(script.head, {})
        self._head = replace(head, head_chars=head.head_chars + round(script.unlogged * script.ratio))
        self.entries: Sequence[Entry] = ()
        """The history of the request that is parsed next."""

    def parse(self, body: bytes, headers: Headers) -> Request:  # type: ignore[override]
        return replace(self._head, entries=self.entries)

    def render(self, request: Request, entries: Sequence[Entry], dressing: Dressing) -> Wire:  # type: ignore[override]
        return super().render(request, (), dressing)

    def ping(self, wire: Wire) -> Wire | None:  # type: ignore[override]
        return super().ping(wire) if self.can_clear else None
