"""Removes colour codes and overwritten progress frames: what a terminal would not leave on the screen as text."""

import re
from itertools import pairwise
from typing import Annotated

from msgspec import Meta
from msgspec.structs import replace

from lowtide.core.settings import Section
from lowtide.reducers.base import Configured, Context, Draft, Reason
from lowtide.reducers.calls import target

STYLE = re.compile(r"\x1b\[(?:[0-9;:]{0,64}m|\?25[hl])")
ERASE = re.compile(r"\x1b\[[02]?K")
PROGRESS = re.compile(r"\d ?%|\d/\d|\d ?[kKMG]?i?B\b|[⠁-⣿]")
WORD = re.compile(r"[A-Za-z]{4,}")
MEANINGFUL_COLOUR = re.compile(r"--color-words|--word-diff|--color-moved")


class Settings(Section, frozen=True):
    redraws: Annotated[bool, Meta(description="Also drop progress frames that the next frame overwrites.")] = True


class TextClean(Configured[Settings]):
    name = "textclean"
    lossless = True

    def reduce(self, draft: Draft, context: Context) -> Draft | Reason:
        if "\x1b" not in draft.text and "\r" not in draft.text:
            return "no_match"
        if draft.kind in ("source", "instructions") or MEANINGFUL_COLOUR.search(target(context.call)):
            return "source"
        text = STYLE.sub("", draft.text)
        if STYLE.search(text):  # removing one code has joined the halves of another
            return "unverified"
        return replace(draft, text="\n".join(map(self._settle, text.split("\n"))))

    def _settle(self, line: str) -> str:
        body = line.rstrip("\r")
        if "\r" not in body and "\x1b" not in body:
            return line
        frames = ERASE.sub("", body).split("\r")
        if self.settings.redraws:
            frames = [frame for frame in frames if frame.strip()] or [""]
            frames = [*(old for old, new in pairwise(frames) if not _redrawn(old, new)), frames[-1]]
        settled = "\r".join(frames)
        return settled + line[len(body) :] if _screen(settled) == _screen(body) else line


def _redrawn(old: str, new: str) -> bool:
    """A message that the next frame merely covers up is not progress, and stays."""
    return bool(PROGRESS.search(old)) and set(WORD.findall(old)) <= set(WORD.findall(new))


def _screen(line: str) -> str:
    """The text that a terminal is left with."""
    cells: list[str] = []
    for frame in line.split("\r"):
        column = 0
        for index, text in enumerate(ERASE.split(frame)):
            if index:
                del cells[column:]
            cells[column : column + len(text)] = text
            column += len(text)
    return "".join(cells).rstrip()
