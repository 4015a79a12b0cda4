"""Hashing a history, and holding threads in memory."""

import json
import random

from lowtide.core import history
from lowtide.core.conversation import Message, Stamp
from lowtide.core.history import Hasher, extend
from lowtide.core.journal import Journal
from lowtide.core.records import Arrival
from lowtide.core.thread import Step, Thread
from lowtide.dialects.routes import ANTHROPIC
from lowtide.sweep import coref


def hashed(hasher, texts, marked=(), tenant="ada"):
    mark = {"cache_control": {"type": "ephemeral"}}
    blocks = [{"type": "text", "text": text, **(mark if at in marked else {})} for at, text in enumerate(texts)]
    body = {"model": "m", "messages": [{"role": "user", "content": [block]} for block in blocks]}
    return hasher(tenant, ANTHROPIC, ANTHROPIC.parse(json.dumps(body).encode(), {}))


def test_what_is_remembered_changes_no_key(monkeypatch):
    monkeypatch.setattr(history, "REMEMBERED", 200)
    rng, hasher, texts = random.Random(0), Hasher(), ["a"] * 60
    for _ in range(150):
        texts[rng.randrange(60)] = rng.choice("aaab")
        request = texts[: rng.randint(1, 60)], rng.sample(range(60), 1), rng.choice(["ada", "bob"])
        known, fresh = hashed(hasher, *request), hashed(Hasher(), *request)
        assert (known.keys, known.stamps, known.marks) == (fresh.keys, fresh.stamps, fresh.marks)
        assert known.keys[1:] == [extend(key, s.digest) for key, s in zip(known.keys, known.stamps[1:], strict=False)]
        assert list(known.marks) == [at for at in request[1] if at < len(request[0])]


def test_only_new_messages_are_read():
    hasher, texts = Hasher(), list(map(str, range(50)))
    hashed(hasher, texts[:48])
    assert list(hashed(hasher, texts).parsed) == [48, 49]


def test_more_threads_than_fit_do_not_all_miss_when_they_take_turns():
    journal, tips, found = Journal(None, coref.Settings(), 20 * 6500), [bytes([n]) for n in range(24)], 0
    for turn in range(240):
        found += bool(journal.steps(tips[turn % 24]))
        journal._release(tips[turn % 24])
        tips[turn % 24] = key = extend(tips[turn % 24], b"next")
        journal.hold(Thread(ANTHROPIC, coref.Settings(), [Step(key, Message("user", Stamp(b"")), Arrival())]))
    assert 100 < found < 216
