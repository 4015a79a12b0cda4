"""Reading a history, and holding threads in memory."""

import json
import random

import pytest

from lowtide.core import reader
from lowtide.core.conversation import Message, Stamp
from lowtide.core.history import extend
from lowtide.core.journal import Journal
from lowtide.core.reader import Reader
from lowtide.core.records import Arrival
from lowtide.core.thread import Step, Thread
from lowtide.dialects.base import Dressing
from lowtide.dialects.routes import ANTHROPIC, CHAT, RESPONSES
from lowtide.dialects.wire import Unreadable
from lowtide.sweep import coref

MARK = {"cache_control": {"type": "ephemeral"}}
COMPACT, SPACED, INDENTED = {"separators": (",", ":")}, {}, {"indent": 1}


@pytest.fixture(autouse=True)
def short_strides(monkeypatch):
    monkeypatch.setattr(reader, "STRIDE", 64)
    monkeypatch.setattr(reader, "SAMPLE", 16)


def said(text, role="user", **more):
    return {"role": role, "content": [{"type": "text", "text": text, **more}]}


def talk(count):
    return [said(f"message {number}") for number in range(count)]


def body(messages, dialect=ANTHROPIC, layout=COMPACT, **before):
    name = "input" if dialect is RESPONSES else "messages"
    return json.dumps({**before, "model": "m", name: messages, "stream": True}, **layout).encode()


def read(by, data, dialect=ANTHROPIC, tenant="ada"):
    return by(tenant, data, lambda data: (dialect, dialect.parse(data, {})))


def facts(history, changed=()):
    request, positions = history.request, range(len(history.keys))
    entries = history.with_changes({at: b'{"changed":%d}' % at for at in changed if at in positions})
    return (
        (history.hashes, history.keys, history.stamps, history.reasonings, history.marks),
        (request.body, request.head, request.may_call, request.held, request.preamble),
        [json.loads(b"[%b]" % history.entry(at)) for at in positions],
        json.loads(history.dialect.render(request, entries, Dressing()).body),
        bytes(entries[-1]),
    )


def any_message(rng, dialect):
    roles = ["user", "user", "assistant", *["system"] * (dialect is not ANTHROPIC)]
    odd = [said("cut \ud83d"), {"type": "item_reference", "id": "x"}, said("marked", **MARK)]
    return rng.choice(odd) if rng.random() < 0.04 else said(rng.choice(["a", "b", '"],{é']), rng.choice(roles))


@pytest.mark.parametrize("layout", [COMPACT, SPACED, INDENTED])
@pytest.mark.parametrize("dialect", [ANTHROPIC, CHAT, RESPONSES])
def test_what_is_remembered_changes_nothing(dialect, layout, monkeypatch):
    monkeypatch.setattr(reader, "REMEMBERED", 60)
    rng, seasoned, messages, elided = random.Random(0), Reader(), [], 0
    for _ in range(400):
        if rng.random() < 0.15:
            del messages[rng.randint(0, len(messages)) :]
        messages += [any_message(rng, dialect) for _ in range(rng.randint(not messages, 2))]
        if rng.random() < 0.1:
            messages[rng.randrange(len(messages))] = any_message(rng, dialect)
        before = rng.choice([{}] * 5 + [{"user": "u" * rng.randrange(9)}, {"previous_response_id": "r"}])
        request = body(messages, dialect, layout, **before), dialect, rng.choice(["ada"] * 9 + ["bob"])
        known, fresh, changed = read(seasoned, *request), read(Reader(), *request), rng.sample(range(30), 8)
        assert facts(known, changed) == facts(fresh, changed)
        assert known.keys[1:] == [extend(key, s.digest) for key, s in zip(known.keys, known.stamps[1:], strict=False)]
        if dialect is ANTHROPIC:
            assert list(known.marks) == [at for at, message in enumerate(messages) if message == said("marked", **MARK)]
        elided += bool(known.elided)
    assert elided > 10


def test_only_new_messages_are_split_and_read_though_the_breakpoint_moves_and_the_head_changes():
    seasoned = Reader()
    for count in range(44, 52, 2):
        messages = [said(f"message {at}", **(MARK if at in (count - 3, count - 1) else {})) for at in range(count)]
        history = read(seasoned, body(messages, max_tokens=3**count))
        assert count == 44 or (min(history.parsed) == count - 5 and len(history.request.entries) < 10)


def test_less_is_split_again_for_a_client_that_only_appends():
    seasoned = Reader()
    assert [len(read(seasoned, body(talk(count))).request.entries) for count in (50, 52, 54)] == [50, 8, 6]


@pytest.mark.parametrize("layout", [COMPACT, SPACED, INDENTED])
def test_a_reply_of_several_items_is_elided_too(layout):
    seasoned, turn = Reader(), [said("Go on."), {"type": "reasoning", "id": "r"}, said("Yes.", "assistant")]
    read(seasoned, body(turn * 20, RESPONSES, layout), RESPONSES)
    assert len(read(seasoned, body(turn * 21, RESPONSES, layout), RESPONSES).request.entries) < 10


def test_an_edit_that_keeps_the_length_is_seen():
    seasoned = Reader()
    read(seasoned, body(talk(50)))
    edited = body(talk(52)).replace(b"message 10", b"massage 10")
    assert facts(read(seasoned, edited)) == facts(read(Reader(), edited))


def test_a_copy_of_the_history_in_another_field_is_not_taken_for_it():
    seasoned = Reader()
    for count in (50, 52):
        data = body(talk(count), metadata={"messages": talk(count)})
        assert facts(read(seasoned, data)) == facts(read(Reader(), data))


def test_a_fault_after_a_known_start_is_placed_in_the_whole_body():
    seasoned, broken = Reader(), body(talk(52)).replace(b'"stream":', b'"stream";')
    read(seasoned, body(talk(50)))
    with pytest.raises(Unreadable, match=f"byte {broken.index(b';')}"):
        read(seasoned, broken)


def test_the_oldest_histories_are_forgotten(monkeypatch):
    monkeypatch.setattr(reader, "REMEMBERED", 120)
    seasoned, data = Reader(), body(talk(50))
    for tenant in "abc":
        read(seasoned, data, tenant=tenant)
    assert [bool(read(seasoned, data, tenant=tenant).elided) for tenant in "cba"] == [True, True, False]


def test_more_threads_than_fit_do_not_all_miss_when_they_take_turns():
    journal, tips, found = Journal(None, coref.Settings(), 20 * 6500), [bytes([n]) for n in range(24)], 0
    for turn in range(240):
        found += bool(journal.steps(tips[turn % 24]))
        journal._release(tips[turn % 24])
        tips[turn % 24] = key = extend(tips[turn % 24], b"next")
        journal.hold(Thread(ANTHROPIC, coref.Settings(), [Step(key, Message("user", Stamp(b"")), Arrival())]))
    assert 100 < found < 216
