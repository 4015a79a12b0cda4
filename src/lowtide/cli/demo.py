"""`lowtide demo`."""

from lowtide.cli import report
from lowtide.cli.options import run_loop


def demo() -> None:
    """Play a simulated day of coding with and without lowtide, and show both bills. Needs no key."""
    from pathlib import Path
    from tempfile import TemporaryDirectory

    from rich.console import Console

    from lowtide.core.ports import LOCAL
    from lowtide.demo import play, story
    from lowtide.ledger.stats import summarize
    from lowtide.store import open_store

    console = Console(markup=False, highlight=False, emoji=False)
    console.print(
        "This is a simulation: a scripted agent, the real proxy, and a simulated provider",
        f"that bills as {play.MODEL}. No key is used and nothing leaves this machine.\n",
        f"Playing {len(story.STEPS)} turns of coding over {play.SECONDS / 3600:.1f} hours, with breaks, twice...\n",
        sep="\n",
    )
    with TemporaryDirectory(prefix="lowtide-demo-") as folder:
        store = open_store(Path(folder))
        try:
            direct, through = run_loop(play.play(None)), run_loop(play.play(store))
            bills = report.table("the provider's bill", "direct", "through lowtide")
            for part, dollars in direct.parts.items():
                bills.add_row(part, report.dollars(dollars), report.dollars(through.parts[part]))
            bills.add_row("total", report.dollars(direct.dollars), report.dollars(through.dollars), style="bold")
            bills.add_row("requests, with pings and expands", str(direct.requests), str(through.requests))
            bills.add_row("reasoning blocks lost", str(direct.reasoning_lost), str(through.reasoning_lost))
            saved, stats = direct.dollars - through.dollars, summarize(store.sums(LOCAL))
            console.print(bills)
            console.print(f"\nSaved {report.dollars(saved)} ({saved / direct.dollars:.0%}).", style="bold", end=" ")
            console.print(f"lowtide's own ledger makes it {report.dollars(stats['net_saved_usd'])}, by:\n")
            console.print(report.components(stats))
            console.print("\nA long day with breaks suits lowtide. `lowtide audit` replays your own logs.")
        finally:
            store.engine.dispose()
