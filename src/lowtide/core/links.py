"""Recognises a history that continues another after the client's compaction, by what it quotes of a reply."""

from lowtide.core.conversation import Message
from lowtide.core.history import History

MIN_LINE = 60
SUMMARY_CHARS = 400
"""A shorter reply is no summary of a history."""
QUOTED_LINES = 400


def _lines(message: Message) -> list[bytes]:
    return [
        line.encode() for text in message.texts for line in map(str.strip, text.split("\n")) if len(line) >= MIN_LINE
    ]


def _whole(message: Message) -> list[bytes]:
    """A reply is known by its calls' ids or by its signature. Its words alone could be any thread's."""
    stamp = message.stamp
    return [stamp.digest] if message.calls else [stamp.digest + stamp.reasoning.encode()] * bool(stamp.reasoning)


def left_by(reply: Message) -> list[bytes]:
    return _whole(reply) + (_lines(reply)[-2:] if not reply.calls and reply.chars >= SUMMARY_CHARS else [])


def kept_replies(history: History) -> list[bytes]:
    messages = map(history.message, range(len(history.keys)))
    return [quoted for message in messages if message.role == "assistant" for quoted in _whole(message)][-8:]


def quoted_lines(history: History) -> list[bytes]:
    messages = map(history.message, range(len(history.keys)))
    return [line for message in messages if message.role == "user" for line in _lines(message)][-QUOTED_LINES:]
