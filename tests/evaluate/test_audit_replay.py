import json
import random
from collections import Counter

import pytest
from msgspec.structs import replace

from lowtide.config import Config
from lowtide.config.files import validate
from lowtide.core.journal import Journal
from lowtide.core.pure import reusing
from lowtide.core.thread import Thread
from lowtide.dialects.wire import dumps
from lowtide.economics import lessons
from lowtide.evaluate.audit import script, survey
from lowtide.evaluate.audit.provider import Provider
from lowtide.evaluate.audit.replay import Replay
from lowtide.evaluate.logs import Recording, Turn
from lowtide.store import open_store
from lowtide.sweep import sweeper
from lowtide.sweep.planner import Planner


def recording(seed, turns=60):
    """Calls and plain replies, with pauses of every length."""
    rng, messages, times, prompt = random.Random(seed), [], [0.0], {"type": "text", "text": "Begin"}
    for n in range(turns):
        messages.append({"role": "user", "content": [prompt]})
        reply, prompt = {"type": "text", "text": f"Done {n}"}, {"type": "text", "text": f"Next {n}"}
        if rng.random() < 0.8:
            words = [" ".join(str(rng.choice("abc") * 4) for _ in range(rng.randrange(1, 900))) for _ in range(2)]
            name = rng.choice(["write", "shell", "Skill"])
            reply = {"type": "tool_use", "id": f"c{n}", "name": name, "input": {"text": words[0]}}
            prompt = {"type": "tool_result", "tool_use_id": f"c{n}", "content": words[1]}
        messages.append({"role": "assistant", "content": [reply]})
        times.append(times[-1] + rng.choice([5] * 12 + [290, 400, 2000, 50_000]))
    return Recording("r", "transcript", None, None, None, messages, [Turn(at) for at in times[:-1]])


def prepared(played, model="claude-sonnet-5"):
    return script.prepare(played, script.priced(model, Config()), own=False)


def test_the_survey_teaches_the_waits_that_the_core_would_learn():
    played = recording(1)
    replay = Replay(prepared(played), Config(), {})
    replay.run()
    learned = {name: n for name, n in replay.engine.totals.items() if name.startswith(f"{lessons.PREFIX}waits/")}
    assert learned == Counter(lesson for wait in survey.waits(played) for lesson in wait)


def test_a_conversation_learns_only_from_those_before_it():
    later, earlier = (survey.Outline(at, 0, [], [(name,)]) for at, name in ((9, "later"), (1, "earlier")))
    jobs = survey.plan([("b", [later]), ("a", [earlier])])
    assert {job.path: job.parts[0].lessons for job in jobs} == {"a": {}, "b": {"earlier": 1}}


def test_what_earlier_conversations_taught_decides_the_pings():
    played = prepared(recording(2))
    never_back = {lessons.waited(kind)[0]: 100_000 for kind in lessons.PRIORS}
    assert Replay(played, Config(), {}).run().pings > Replay(played, Config(), never_back).run().pings


@pytest.mark.parametrize("model", ["claude-sonnet-5", "claude-opus-5-6", "gpt-5.4", "gpt-5.6"])
def test_keeping_its_place_changes_nothing_that_the_provider_reads(monkeypatch, model):
    played, bill = prepared(recording(2), model), Provider.bill

    def checked(self, *request):
        afresh = Provider(played)
        billed, expected = bill(self, *request), bill(afresh, *request)
        assert (billed.usage.input, billed.cleared) == (expected.usage.input, expected.cleared)
        assert self.visible == afresh.visible
        return billed

    monkeypatch.setattr(Provider, "bill", checked)
    replay = Replay(played, Config(), {})
    assert replay.run().sweeps > 1
    assert not [name for name, n in replay.engine.totals.items() if n and name.startswith("clearing_stopped")]


@pytest.mark.parametrize("model", ["claude-sonnet-5", "claude-opus-5-6"])
def test_sharing_work_between_presets_changes_no_bill(model):
    played, rng = recording(3, 120), random.Random(0)
    results = [message["content"][0] for message in played.messages if "tool_use_id" in message["content"][0]]
    for at, result in enumerate(results[20:], 20):  # repeats, of outputs that one preset has swept and another has not
        result["content"] = results[at - rng.randrange(5, 20)]["content"] if at % 3 else result["content"]
    configs, shared = (
        [validate({"preset": name}) for name in ("codesafe", "safe", "aggressive")],
        prepared(played, model),
    )
    with reusing():
        together = [Replay(shared, config, {}).run() for config in configs]
    assert together == [Replay(prepared(played, model), config, {}).run() for config in configs]
    assert together[0].components["dedup"] > 0


@pytest.mark.parametrize("model", ["claude-sonnet-5", "claude-opus-5-6", "gpt-5.4"])
@pytest.mark.parametrize("sweep", [{}, {"patience": 0}, {"caution": 0}])
def test_dismissing_hopeless_sweeps_changes_no_bill(monkeypatch, model, sweep):
    busy = replace(recording(4, 120), turns=[Turn(5.0 * n) for n in range(120)])
    played, config = prepared(busy, model), validate({"sweep": sweep})
    hopeless, reasons = Planner.hopeless, []
    monkeypatch.setattr(Planner, "hopeless", lambda *asked: reasons.append(hopeless(*asked)) or reasons[-1])
    quick = Replay(played, config, {}).run()
    monkeypatch.setattr(Planner, "hopeless", lambda *_: "")
    assert quick == Replay(played, config, {}).run()
    assert quick.sweeps and any(reasons)


@pytest.mark.parametrize("model", ["claude-sonnet-5", "claude-opus-5-6", "gpt-5.6"])
def test_a_replay_decides_as_it_would_on_the_real_journal_and_store(monkeypatch, tmp_path, model):
    played = prepared(recording(2, 90), model)
    quick, store = Replay(played, Config(), {}).run(), open_store(tmp_path, None)
    monkeypatch.setattr("lowtide.evaluate.audit.replay.OneThread", Journal)
    monkeypatch.setattr("lowtide.evaluate.audit.replay.Scratch", lambda lessons: store)
    real = Replay(played, Config(), {}).run()
    store.engine.dispose()
    assert quick == real and real.sweeps and real.pings


def test_the_running_count_of_what_is_sweepable_is_that_of_a_fresh_one(monkeypatch):
    sweepable, counts = sweeper.sweepable, []

    def checked(thread, config):
        fresh = Thread(thread.dialect, config.components.coref, thread.steps)
        counts.append((sweepable(thread, config), sweepable(fresh, config)))
        return counts[-1][0]

    monkeypatch.setattr(sweeper, "sweepable", checked)
    assert Replay(prepared(recording(2)), Config(), {}).run().sweeps > 1
    assert all(running == fresh for running, fresh in counts) and max(counts)[0] > 0


def message(text, ttl=None):
    mark = {"cache_control": {"type": "ephemeral", "ttl": ttl}} if ttl else {}
    return dumps({"role": "user", "content": [{"type": "text", "text": text * 2800, **mark}]})


@pytest.mark.parametrize(
    ("model", "second", "at", "read", "expired"),
    [
        ("claude-sonnet-5", [message("a"), message("b"), message("c", "5m")], 300, 2016, 0),
        ("claude-sonnet-5", [message("a"), message("b"), message("c", "5m")], 301, 0, 2016),
        ("claude-sonnet-5", [message("a"), message("x"), message("c", "5m")], 1, 0, 0),
        ("claude-sonnet-5", [message("a"), message("b"), *[message("c")] * 19, message("d", "5m")], 1, 0, 0),
        ("gpt-5.4", [message("a"), message("x"), message("c")], 1, 764, 0),
    ],
)
def test_what_a_second_request_reads(model, second, at, read, expired):
    played = prepared(recording(0, 1), model)
    provider = Provider(played)
    head = provider.bill(played.head, [], 0, 0).usage.input
    provider.bill(played.head, [message("a"), message("b", "5m")], 0, 0)
    billed = provider.bill(played.head, second, at, at)
    assert (billed.usage.read, billed.expired) == ((0, head + expired) if expired else (head + read, 0))


def test_a_short_entry_is_of_no_use_to_a_long_breakpoint():
    played = prepared(recording(0, 1))
    provider, long_head = Provider(played), json.loads(played.head)
    long_head["system"][0]["cache_control"]["ttl"] = long_head["cache_control"]["ttl"] = "1h"
    provider.bill(played.head, [message("a", "5m")], 0, 0)
    first, second = (provider.bill(dumps(long_head), [message("a", "1h")], at, at).usage for at in (1, 3000))
    assert first.written_long == second.read == first.input
