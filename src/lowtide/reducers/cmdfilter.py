"""Hides the routine lines of test, build and install output, by rules. It writes no summary of its own."""

import re
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta

from lowtide.core.settings import Section
from lowtide.reducers.base import Context, Draft, Reason
from lowtide.reducers.calls import target
from lowtide.reducers.cuts import FAILURE, hide, runs

MAX_LINE = 500
"""A longer line is not routine, and no rule is tried on it."""


class Settings(Section, frozen=True):
    rule_files: Annotated[
        tuple[str, ...], Meta(description="YAML files of more rules. A rule replaces an earlier one of the same name.")
    ] = ()
    min_run: Annotated[int, Meta(ge=0, description="The fewest characters that one marker may replace.")] = 300


class Rule(Section, frozen=True):
    """A rule as it is written."""

    name: str
    hide: list[str]
    what: Annotated[str, Meta(pattern=r"\A[^\n\[\]]{1,80}\Z")] = "routine lines"
    command: str | None = None
    output: list[str] = msgspec.field(default_factory=list)
    keep: list[str] = msgspec.field(default_factory=list)


class Filter:
    """A rule, compiled."""

    def __init__(self, rule: Rule) -> None:
        self.rule = rule
        self.command = re.compile(rule.command) if rule.command else None
        self.hide = [re.compile(pattern) for pattern in rule.hide]
        self.keep = [FAILURE, *map(re.compile, rule.keep)]

    def applies(self, command: str, text: str) -> bool:
        return any(map(text.__contains__, self.rule.output)) or bool(self.command and self.command.search(command))

    def hides(self, line: str) -> bool:
        return any(p.match(line) for p in self.hide) and not any(p.search(line) for p in self.keep)


class CmdFilter:
    name = "cmdfilter"
    lossless = False

    def __init__(self, settings: Settings) -> None:
        """Reads the rules. Raises ValueError for a file that cannot be used."""
        self.settings = settings
        own = [found for path in settings.rule_files for found in _load(Path(path).expanduser())]
        self.filters = list({found.rule.name: found for found in (*_built_in(), *own)}.values())

    def reduce(self, draft: Draft, context: Context) -> Draft | Reason:
        if len(draft.text) < self.settings.min_run:
            return "too_small"
        if draft.kind in ("source", "search"):
            return "source"
        command, result = target(context.call), draft
        for found in self.filters:
            if found.applies(command, result.text):
                lines = result.text.split("\n")
                routine = (len(line) <= MAX_LINE and found.hides(line) for line in lines)
                shorter = hide(result, context, lines, runs(routine, found.rule.what), self.settings.min_run)
                result = shorter if isinstance(shorter, Draft) else result
        return result


@cache
def _built_in() -> list[Filter]:
    return _load(Path(str(files(__package__) / "rules.yaml")))


def _load(path: Path) -> list[Filter]:
    try:
        rules = msgspec.yaml.decode(path.read_bytes(), type=list[Rule] | None) or []
    except OSError as error:
        raise ValueError(f"cmdfilter rules {path}: {error.strerror}") from None
    except msgspec.DecodeError as error:
        raise ValueError(f"cmdfilter rules {path}: {' '.join(str(error).split())}") from None
    filters = []
    for rule in rules:
        where = f"cmdfilter rules {path}: rule {rule.name!r}"
        if not rule.command and not rule.output:
            raise ValueError(f"{where} needs `command` or `output` to say when it applies")
        try:
            filters.append(Filter(rule))
        except re.error as error:
            raise ValueError(f"{where} has a bad pattern {error.pattern!r}: {error.msg}") from None
    return filters
