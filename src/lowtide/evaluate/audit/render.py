"""The report for people: in a terminal, or as one HTML file that needs nothing else."""

from rich.console import Console
from rich.table import Table
from rich.text import Text

from lowtide.evaluate.audit import sections
from lowtide.evaluate.audit.report import Report


def printable(text: str) -> str:
    """A name from a log can neither steer a terminal nor break a line."""
    return "".join(char if char.isprintable() else "?" for char in text)


def show(report: Report) -> None:
    console = Console()
    console.print(Text(sections.headline(report), "bold"))
    for section in sections.sections(report):
        console.print("", Text(section.title, "bold"), Text(section.about, "dim"), sep="\n")
        table = Table(box=None, pad_edge=False, header_style="italic")
        for at, name in enumerate(section.header):
            table.add_column(name, justify="right" if at else "left", overflow="fold", no_wrap=bool(at))
        for row in section.rows:
            table.add_row(*(Text(printable(cell), "red" if cell.startswith("-") else "") for cell in row))
        if section.rows:
            console.print(table)
    console.print("", *(Text(printable(note)) for note in report.notes), sep="\n")


def page(report: Report) -> str:
    from jinja2 import Environment, PackageLoader, StrictUndefined

    loader = PackageLoader("lowtide.evaluate.audit", ".")
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    environment.filters |= {"usd": sections.usd, "pct": sections.pct}
    bills = {"direct": report.direct_bill} | {name: preset.bill for name, preset in report.presets.items()}
    return environment.get_template("page.html").render(
        report=report,
        headline=sections.headline(report),
        sections=sections.sections(report),
        parts={part: label for part, label in sections.PARTS.items() if any(bill.get(part) for bill in bills.values())},
        bills=bills,
        dearest=max(sum(bill.values()) for bill in bills.values()),
    )
