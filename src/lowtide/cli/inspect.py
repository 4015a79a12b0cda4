"""`lowtide stats`, `config` and `purge`: commands that need no proxy running."""

import json
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from lowtide.cli import report
from lowtide.cli.options import AsJson, ConfigFile, Preset
from lowtide.cli.serve import Store
from lowtide.ledger.money import dollars

if TYPE_CHECKING:
    from lowtide.store import SqlStore

RECENT_THREADS = 20


def opened(config: Path | None, store: str | None) -> "SqlStore":
    from lowtide.config import home, load
    from lowtide.store import open_store

    return open_store(home(), load(config, store=store).store)


def stats(
    as_json: AsJson = False,
    threads: Annotated[bool, typer.Option("--threads", help="List the latest threads and their bills.")] = False,
    thread: Annotated[str | None, typer.Option(help="Only this thread.")] = None,
    session: Annotated[str | None, typer.Option(help="Only requests with this session label.")] = None,
    tenant: Annotated[str | None, typer.Option(help="Only this tenant. Default: all.")] = None,
    store: Store = None,
    config: ConfigFile = None,
) -> None:
    """Show what was spent and saved, and by what."""
    from rich.console import Console

    from lowtide.ledger.stats import summarize

    ledger, console = opened(config, store), Console(markup=False, highlight=False, emoji=False)
    tenant = tenant and tenant.strip().lower()
    summary = summarize(ledger.sums(tenant, thread, session))
    if threads:
        summary["threads"] = ledger.recent_threads(tenant, RECENT_THREADS)
    if as_json:
        print(json.dumps(summary, indent=2))
    elif not summary["requests"]:
        print("No requests yet. Try `lowtide run claude`, or `lowtide demo`.")
    elif threads:
        rows = report.table("thread", "session", "model", "requests", "direct", "spent")
        for t in summary["threads"]:
            bills = map(dollars, (t["baseline_usd"], t["actual_usd"]))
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
    print(yaml.safe_dump(_shown(json.loads(msgspec.json.encode(settings)), Config), sort_keys=False), end="")


def _shown(values: Any, section: Any) -> Any:
    """`values` without the settings that are marked as secrets."""
    from msgspec import inspect

    for field in getattr(inspect.type_info(section), "fields", ()):
        kind = getattr(field.type, "type", field.type)
        if (getattr(field.type, "extra_json_schema", None) or {}).get("writeOnly"):
            values[field.encode_name] = values[field.encode_name] and "(hidden)"
        elif isinstance(kind, inspect.StructType):
            _shown(values[field.encode_name], kind.cls)
    return values


def purge(
    idle_days: Annotated[
        float | None, typer.Option(min=0, help="Purge conversations idle this long. Default: the setting, 30.")
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="Purge every conversation, live ones too.")] = False,
    store: Store = None,
    config: ConfigFile = None,
) -> None:
    """Delete idle conversations and their hidden text. One that is resumed afterwards loses its reasoning."""
    from lowtide.config import load

    days = load(config).idle_days if idle_days is None else idle_days
    count = opened(config, store).purge(float("inf") if everything else time.time() - days * 86400)
    rest = "" if everything else f" idle for {days:g} days; --all takes the rest"
    print(f"Purged {count} conversation{'s' * (count != 1)}{rest}. The ledger holds no text, and stays.")
