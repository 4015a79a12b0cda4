"""A recording made ready to play: the requests that its client sent, when, and what came back."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from statistics import median
from typing import Literal

from msgspec import Struct

from lowtide.config import Config
from lowtide.core.conversation import Message
from lowtide.dialects.anthropic import messages
from lowtide.dialects.base import Entry
from lowtide.dialects.wire import dumps
from lowtide.economics import models
from lowtide.economics.forecast import PLAUSIBLE
from lowtide.evaluate.audit import needs
from lowtide.evaluate.audit.entries import Entries
from lowtide.evaluate.audit.prompts import BLOCK_TOKENS, tokens
from lowtide.evaluate.audit.reducing import Results
from lowtide.evaluate.logs import Recording, Turn, Usage
from lowtide.evaluate.logs.recording import Json
from lowtide.ledger.books import HIT

Provider = Literal["anthropic", "openai"]

CHARS_PER_TOKEN: dict[Provider, float] = {"anthropic": 2.8, "openai": 3.7}
STAND_IN_TOKENS = 18_000
"""A coding agent's system prompt and tools, for a log that neither holds nor counts them."""
UNTIMED_SECONDS = 10
MEASURABLE_CHARS = 2000
"""A message this long shows how many characters make a token."""
HOSTED = re.compile(r"^.*(/|\banthropic\.)|-v\d:\d$|@\w+$")
"""What a router or a cloud adds to a model's name: "openrouter/openai/gpt-5", "us.anthropic.claude-…-v1:0"."""
MAX_PROMPT = 2_000_000
"""No prompt has more tokens, whatever a log says."""


class Beat(Struct, frozen=True):
    """One turn."""

    at: float
    cached_at: float
    """The time for which the cache is looked up: that of the turn before, if the log shows that it had not expired."""
    prompt: bytes
    reply: bytes
    has_calls: bool
    output: int
    needs: list[needs.Need]


class Script(Struct, frozen=True, kw_only=True):
    model: models.Model
    provider: Provider
    head: bytes
    """A request with no history. If its client caches, it asks for a breakpoint at the history's end."""
    ratio: float
    unlogged: int
    """Tokens before the history that the log does not hold."""
    lifetime: int
    """Of the client's cache breakpoints, or 0 if it sets none."""
    beats: list[Beat]
    inherited: int
    subagent: bool
    entries: Entries
    reduced: dict[object, Results] = {}

    def requests(self) -> Iterator[tuple[Beat, list[Entry]]]:
        history: list[Entry] = []
        for beat in self.beats:
            yield beat, [*history, beat.prompt]
            history += beat.prompt, beat.reply


def provider_of(model: str) -> Provider:
    return "anthropic" if "claude" in model.lower() else "openai"


def priced(name: str, config: Config) -> models.Model:
    name = name if name in config.models else HOSTED.sub("", name)
    return models.resolve(name, provider_of(name), config.models.get(name))


def times(turns: Sequence[Turn]) -> list[float]:
    found, now = [], 0.0
    for turn in turns:
        now = now + UNTIMED_SECONDS if turn.at is None else max(now, turn.at)
        found.append(now)
    return found


def prepare(recording: Recording, model: models.Model, own: bool) -> Script:
    """Only on its `own` model does what a log says of its prompts' sizes, and of their cache, hold."""
    provider, read = provider_of(model.name), list(needs.messages(recording))
    usages = [turn.usage if own and turn.usage else Usage() for turn in recording.turns]
    counted = [min(MAX_PROMPT, usage.input + usage.cache_read + usage.cache_write) for usage in usages]
    texts = [[*message.texts, *needs.items(message).values()] for message in read]
    ratio = _ratio(texts, counted) or CHARS_PER_TOKEN[provider]
    sizes = [sum(tokens(text, ratio) for text in some) for some in texts]
    ats = times(recording.turns)
    lasted = [
        False,
        *(usage.cache_read >= HIT * before > 0 for usage, before in zip(usages[1:], counted, strict=False)),
    ]
    lifetime = _lifetime(usages, ats, lasted, model.rules)
    mark = {"cache_control": messages.cache_control(lifetime)} if lifetime else {}

    tools, system = recording.tools or _stand_in_tools(read), recording.system or "-"
    head = {"model": model.name, "system": [{"type": "text", "text": system, **mark}], "tools": tools, "messages": []}
    size = sum(tokens(text, ratio) for text in (system, *(dumps(tool).decode() for tool in tools))) + sizes[0]
    unlogged = max(0, counted[0] - size) if counted[0] else 0 if recording.system else STAND_IN_TOKENS
    size += unlogged

    beats: list[Beat] = []
    history, entries = needs.Needs(), Entries(ratio)
    for number, (turn, at) in enumerate(zip(recording.turns, ats, strict=True)):
        prompt, reply = recording.messages[2 * number : 2 * number + 2]
        # What the next prompt counts and the log lacks, such as reasoning and images, is carried as reasoning.
        size += sum(sizes[2 * number + 1 : 2 * number + 3])
        unseen = max(0, sum(counted[number + 1 : number + 2]) - size)
        size += unseen
        reasoning = {"type": "thinking", "thinking": "-" * round(unseen * ratio), "signature": "-"}
        content = [reasoning] * bool(unseen or model.rules.bound) + reply["content"]
        output = max(sizes[2 * number + 1], turn.usage.output if turn.usage else 0)  # some logs count too few
        history.add(read[2 * number])
        wires = entries.encode(prompt), entries.encode(reply | {"content": content})
        said = read[2 * number + 1]
        beats.append(Beat(at, ats[number - lasted[number]], *wires, bool(said.calls), output, history.add(said)))
    return Script(
        model=model,
        provider=provider,
        head=dumps(head | mark),
        ratio=ratio,
        unlogged=unlogged,
        lifetime=lifetime,
        beats=beats,
        inherited=recording.inherited,
        subagent=recording.subagent,
        entries=entries,
    )


def _lifetime(usages: Sequence[Usage], ats: Sequence[float], lasted: Sequence[bool], rules: models.Rules) -> int:
    """Of the client's breakpoints, or 0 if it set none. A client is taken to cache unless its log shows otherwise."""
    written = sum(usage.cache_write for usage in usages)
    cacheable = sum(usage.input >= rules.min_cached_tokens for usage in usages)
    if rules.implicit or (cacheable > 1 and not written and not any(usage.cache_read for usage in usages)):
        return 0
    # Not every log names the lifetime, but only the long one outlasts such a pause. A shorter may be a slow reply.
    pauses = zip(pairwise(ats), lasted[1:], strict=True)
    outlasted = [
        hit for (before, at), hit in pauses if 2 * rules.cache_seconds < at - before < rules.long_cache_seconds
    ]
    long = 2 * sum(usage.cache_write_1h for usage in usages) > written or 2 * sum(outlasted) > len(outlasted)
    return rules.long_cache_seconds if long else rules.cache_seconds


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
