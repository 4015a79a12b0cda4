"""A thread's ledger lines, arranged for its page."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from msgspec import Struct

from lowtide.dashboard import charts
from lowtide.dashboard.charts import Chart, Mark
from lowtide.dashboard.queries import Entry
from lowtide.ledger.stats import Json, summarize

AWAY_SECONDS = 300
LABEL_WIDTH = 0.1
"""As a share of the chart."""


class Story(Struct, frozen=True):
    stats: Json
    chart: Chart | None
    decisions: list[Json]
    edits: list[Json]


def tell(entries: Sequence[Entry], first: int) -> Story:
    """Requests are numbered from `first`."""
    sums: dict[str, float] = defaultdict(float)
    sizes, marks, decisions, edits = list[charts.Point](), list[Mark](), list[Json](), list[Json]()
    times, turn, pings = list[tuple[int, float]](), first - 1, defaultdict[int, int](int)
    for entry in entries:
        for path, value in entry.counts.items():
            sums[path] += value
        if entry.kind == "ping":
            pings[turn] += 1
        if entry.kind != "turn":
            continue
        turn, detail = turn + 1, entry.detail
        times.append((turn, entry.at))
        if "tokens" in detail:
            sizes.append((turn, detail.get("direct_tokens", detail["tokens"]), detail["tokens"]))
        if "sweep" in detail:
            decisions.append({"turn": turn, "at": entry.at, **detail["sweep"]})
        changed = (edit for edit in detail.get("edits", ()) if edit["before_chars"] != edit["after_chars"])
        edits += ({"turn": turn, **edit} for edit in changed)
        marks += _marks(turn, detail)
    marks += (Mark("ping", at + 0.5, f"{n} keep-alive ping{'s' * (n > 1)} after turn {at}") for at, n in pings.items())
    marks += _idle_spells(times)
    return Story(summarize(sums), charts.over_turns(sizes, marks) if sizes else None, decisions, edits)


def _marks(turn: int, detail: dict[str, Any]) -> list[Mark]:
    marks = []
    if (sweep := detail.get("sweep", {})).get("swept"):
        title = f"Turn {turn}: swept {sweep.get('S', 0):,} tokens ({sweep['reason']})"
        marks.append(Mark("sweep", turn - 0.5, title, f"#decision-{turn}"))
    if expands := detail.get("expands"):
        marks.append(Mark("expand", turn, f"Turn {turn}: {expands} expand{'s' * (expands > 1)}"))
    if detail.get("miss", "first_request") != "first_request":
        marks.append(Mark("miss", turn - 0.5, f"Turn {turn}: cache miss ({detail['miss']})"))
    return marks


def _idle_spells(times: Sequence[tuple[int, float]]) -> list[Mark]:
    """The longest ones whose labels have room."""
    marks, room = list[Mark](), LABEL_WIDTH * len(times)
    for seconds, turn in sorted(((later - at, turn) for (turn, at), (_, later) in pairwise(times)), reverse=True):
        if seconds > AWAY_SECONDS and turn + room / 2 < times[-1][0] and all(abs(m.x - turn) > room for m in marks):
            length = f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"
            marks.append(Mark("away", turn + 0.5, f"{length} idle"))
    return marks
