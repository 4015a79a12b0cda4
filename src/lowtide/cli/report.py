"""The stats, in words."""

from typing import TYPE_CHECKING, Any

from lowtide.ledger.money import CENT, dollars

if TYPE_CHECKING:
    from rich.table import Table

Json = dict[str, Any]


def headline(stats: Json) -> str:
    requests = f"{stats['requests']:,} request{'s' * (stats['requests'] != 1)}"
    if stats["actual_usd"] is None:
        return f"{requests}; dollars unknown, as the model has no prices (give them under `models` in the config)"
    if (observed := stats["observed"]).get("requests") == stats["requests"]:
        return f"{requests} observed, spent {dollars(stats['actual_usd'])}; {_would(observed)}"
    net, baseline = stats["net_saved_usd"], stats["baseline_usd"]
    share = f" ({abs(net) / baseline:.0%})" if baseline else ""
    unpriced = f"; {stats['unpriced_requests']:,} with unknown prices are left out" * bool(stats["unpriced_requests"])
    unpriced += f"; on {observed['requests']:,} that it only observed, {_would(observed)}" if observed else ""
    outcome = f"{'saved' if net >= 0 else 'lost'} {dollars(abs(net))}{share}"
    return f"{requests}, spent {dollars(stats['actual_usd'])}, {outcome} against {dollars(baseline)} direct{unpriced}"


def _would(observed: Json) -> str:
    net = observed.get("would_save_usd", 0.0)
    return f"lowtide would have {'saved' if net >= 0 else 'lost'} about {dollars(abs(net))}"


def _by_net(stats: Json) -> list[tuple[str, Json]]:
    return sorted(stats["components"].items(), key=lambda pair: -(pair[1]["net_usd"] or 0))


def receipt(stats: Json) -> str:
    if not stats["requests"]:
        return "lowtide: no requests came through, so nothing was spent or saved here"
    parts = [f"{name} {dollars(c['net_usd'])}" for name, c in _by_net(stats) if abs(c["net_usd"] or 0) >= CENT / 100]
    return f"lowtide: {headline(stats)}" + f"\n  by {', '.join(parts)}" * bool(parts)


def table(*columns: str) -> "Table":
    """Names on the left, figures on the right."""
    from rich.table import Column, Table

    first, *rest = columns
    return Table(
        first, *(Column(name, justify="right") for name in rest), box=None, header_style="bold", pad_edge=False
    )


def components(stats: Json) -> "Table":
    rows = table("component", "net", "acts", "tokens out", "expands", "mostly declines as")
    for name, c in _by_net(stats):
        reason = max(c["declines"], key=c["declines"].get, default="")
        figures = c["acts"]["fresh"], c["tokens"]["unique"], sum(c["expands"].values())
        if c["net_usd"] or any(figures):
            rows.add_row(name, dollars(c["net_usd"]), *(f"{figure:,}" for figure in figures), reason)
    return rows
