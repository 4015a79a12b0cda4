"""Shares the logs out among the cores. Each conversation is played alone, so their number changes no result."""

import gc
import os
import pickle
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from lowtide.config import Config
from lowtide.core.pure import reusing
from lowtide.dialects.base import Usage
from lowtide.dialects.wire import dumps
from lowtide.evaluate import logs
from lowtide.evaluate.audit import heldout, needs, prompts, replay, script, survey

KEPT_BYTES = 200_000_000
"""So much of what the survey has read is kept for the replays. The rest is read again."""
LOT = 4
"""Files that a worker surveys at a time: a small one is read faster than it is handed over."""

Progress = Callable[[str, int, int], None]
"""Told a stage, how much of it is done, and out of how much."""


class Options(Struct, frozen=True):
    configs: dict[str, Config]
    """By name. The first leads the report."""
    model: str | None = None
    coref: bool = False

    @property
    def config(self) -> Config:
        return next(iter(self.configs.values()))


class Tool(Struct, frozen=True):
    name: str
    tokens: int
    called: bool


class Result(Struct, kw_only=True):
    """One conversation. It has bills only if its model has prices."""

    id: str
    family: str
    model: str
    turns: int
    direct: replay.Bill | None = None
    bills: dict[str, replay.Bill] = {}
    logged_usd: float | None = None
    """The price of the usage in the log, if every turn has some."""
    uncached: bool = False
    tools: list[Tool] = []
    held_out: list[heldout.Score] = []


class Findings(Struct):
    results: list[Result] = []
    skipped: dict[str, str] = {}
    """Why each file that was left out could not be read."""


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def run(files: Sequence[Path], options: Options, workers: int, progress: Progress) -> Findings:
    findings, outlines, kept, room = Findings(), [], {}, KEPT_BYTES
    with _mapper(min(workers, len(files))) as each:
        surveyed = each(survey.outline, files, chunksize=LOT)
        for done, (path, found) in enumerate(zip(files, surveyed, strict=True), 1):
            if isinstance(found, str):
                findings.skipped[str(path)] = found
            else:
                outlines.append((path, found[0]))
                kept[path] = found[1] if (room := room - len(found[1])) >= 0 else b""
            progress("Reading files", done, len(files))
        jobs = [replace(job, pickled=kept[job.path]) for job in survey.plan(outlines)]
        jobs.sort(key=lambda job: -job.turns)  # so that all end together
        progress("Replaying turns", done := 0, total := sum(job.turns for job in jobs))
        for job, results in zip(jobs, each(partial(_play, options), jobs), strict=True):
            if isinstance(results, str):
                findings.skipped[str(job.path)] = results
            else:
                findings.results += results
            progress("Replaying turns", done := done + job.turns, total)
    return findings


@contextmanager
def _mapper(workers: int) -> Iterator[Callable[..., Iterator[Any]]]:
    """Ctrl-C is for the parent to handle."""
    if workers <= 1:
        yield lambda work, items, chunksize=1: map(work, items)
        return
    # A fork has everything imported already, but is safe only on Linux and with no other thread.
    method = "fork" if sys.platform == "linux" and threading.active_count() == 1 else "spawn"
    pool = ProcessPoolExecutor(workers, get_context(method), signal.signal, (signal.SIGINT, signal.SIG_IGN))
    try:
        yield pool.map
    finally:
        pool.shutdown(cancel_futures=True)


@contextmanager
def _uncollected() -> Iterator[None]:
    """Nearly all that a job makes lives until its end, and is then freed without the collector."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


@_uncollected()
def _play(options: Options, job: survey.Job) -> list[Result] | str:
    """A string says why the file is left out."""
    try:
        recordings = pickle.loads(job.pickled) if job.pickled else logs.read(job.path)
        if any(p.index >= len(recordings) or len(recordings[p.index].turns) < p.turns for p in job.parts):
            return "it changed while it was being read"
        return [
            _result(replace(recordings[part.index], inherited=part.inherited), part.lessons, options)
            for part in job.parts
        ]
    except logs.Unreadable as error:
        return str(error)
    except (TypeError, AttributeError, ValueError, ArithmeticError, RecursionError) as error:  # a field of a wrong type
        return f"it cannot be replayed: {error}"


def _result(recording: logs.Recording, lessons: dict[str, float], options: Options) -> Result:
    model = script.priced(options.model or recording.model or "unnamed", options.config)
    turns = recording.turns[recording.inherited :]
    result = Result(id=recording.id, family=recording.family or recording.format, model=model.name, turns=len(turns))
    if options.coref and not recording.inherited:
        result.held_out = list(heldout.Future(needs.messages(recording)).scores(options.config.components.coref))
    if model.tiers:
        played = script.prepare(recording, model, own=not options.model)
        with reusing():
            result.direct = replay.direct(played)
            for name, config in options.configs.items():
                result.bills[name] = replay.Replay(played, config, lessons).run()
        result.uncached = not (played.lifetime or model.rules.implicit)
        result.logged_usd = None if options.model else _logged_usd(turns, played)
        called = {block.get("name") for message in recording.messages for block in message["content"]}
        result.tools = [
            Tool(tool["name"], prompts.tokens(dumps(tool).decode(), played.ratio), tool["name"] in called)
            for tool in recording.tools or ()
        ]
    return result


def _logged_usd(turns: Sequence[logs.Turn], played: script.Script) -> float | None:
    usages, model = [turn.usage for turn in turns if turn.usage], played.model
    inferred = played.lifetime > model.rules.cache_seconds and not any(usage.cache_write_1h for usage in usages)
    dollars = 0.0
    for usage in usages:
        long = usage.cache_write if inferred else usage.cache_write_1h
        dollars += model.cost(Usage(usage.input, usage.cache_read, usage.cache_write - long, long, usage.output)) or 0.0
    return dollars if len(usages) == len(turns) else None
