"""`lowtide stats`, `config` and `purge`: commands that need no proxy running."""

import json
import time
from typing import Annotated

import typer

from lowtide.cli import report
from lowtide.cli.options import AsJson, ConfigFile, Preset

RECENT_THREADS = 20


def stats(
    as_json: AsJson = False,
    threads: Annotated[bool, typer.Option("--threads", help="List the latest threads and their bills.")] = False,
    thread: Annotated[str | None, typer.Option(help="Only this thread.")] = None,
    session: Annotated[str | None, typer.Option(help="Only requests with this session label.")] = None,
) -> None:
    """Show what was spent and saved, and by what."""
    from rich.console import Console

    from lowtide.config import home
    from lowtide.core.ports import LOCAL
    from lowtide.ledger.stats import summarize
    from lowtide.store import open_store

    store, console = open_store(home()), Console(markup=False, highlight=False, emoji=False)
    summary = summarize(store.sums(LOCAL, thread, session))
    if threads:
        summary["threads"] = store.recent_threads(LOCAL, RECENT_THREADS)
    if as_json:
        print(json.dumps(summary, indent=2))
    elif not summary["requests"]:
        print("No requests yet. Try `lowtide run claude`, or `lowtide demo`.")
    elif threads:
        rows = report.table("thread", "session", "model", "requests", "direct", "spent")
        for t in summary["threads"]:
            bills = map(report.dollars, (t["baseline_usd"], t["actual_usd"]))
            rows.add_row(t["thread"], t["session"][:12], t["model"], str(t["requests"]), *bills)
        console.print(rows)
    else:
        console.print(report.headline(summary), "", report.components(summary), sep="\n")
        if misses := summary["cache_misses"]:
            console.print("\ncache misses:", ", ".join(f"{cause} {count:,}" for cause, count in misses.items()))


def config(
    schema: Annotated[bool, typer.Option("--schema", help="Print the settings' JSON Schema instead.")] = False,
    preset: Preset = None,
    config: ConfigFile = None,
) -> None:
    """Print the settings in force."""
    import msgspec
    import yaml

    from lowtide.config import Config, load

    if schema:
        print(json.dumps(msgspec.json.schema(Config), indent=2))
        return
    settings = load(config, preset=preset)
    print(f"# running: {', '.join(settings.active) or 'nothing'}")
    print(yaml.safe_dump(json.loads(msgspec.json.encode(settings)), sort_keys=False), end="")


def purge(
    idle_days: Annotated[
        float | None, typer.Option(min=0, help="Purge conversations idle this long. Default: the setting, 30.")
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="Purge every conversation, live ones too.")] = False,
    config: ConfigFile = None,
) -> None:
    """Delete idle conversations and their hidden text. One that is resumed afterwards loses its reasoning."""
    from lowtide.config import home, load
    from lowtide.store import open_store

    days = load(config).idle_days if idle_days is None else idle_days
    count = open_store(home()).purge(float("inf") if everything else time.time() - days * 86400)
    rest = "" if everything else f" idle for {days:g} days; --all takes the rest"
    print(f"Purged {count} conversation{'s' * (count != 1)}{rest}. The ledger holds no text, and stays.")
