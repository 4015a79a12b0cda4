"""The work on a script's entries, done once for all of its replays."""

from functools import cache, partial

from lowtide.dialects.anthropic import messages
from lowtide.dialects.anthropic.messages import Json
from lowtide.dialects.base import Edit, Entry
from lowtide.dialects.wire import dumps, loads
from lowtide.evaluate.audit.prompts import count


class Entries:
    def __init__(self, ratio: float) -> None:
        self._decoded: dict[Entry, Json] = {}
        self._edited: dict[tuple[Entry, bytes], bytes] = {}
        decode = partial(_decode, self._decoded)  # a method would make a cycle
        self.read = cache(lambda entry: messages.interpret(decode(entry)))
        self.count = cache(lambda entry, cleared: count(decode(entry), ratio, cleared))
        self.mark = cache(messages.mark)

    def encode(self, message: Json) -> bytes:
        self._decoded[entry := dumps(message)] = message
        return entry

    def edit(self, entry: Entry, edit: Edit) -> bytes:
        key = entry, dumps(edit)
        return self._edited.get(key) or self._edited.setdefault(key, messages.edit(entry, edit))


def _decode(decoded: dict[Entry, Json], entry: Entry) -> Json:
    return decoded.get(entry) or decoded.setdefault(entry, loads(entry, Json))
