"""Writes a JSON array of uniform objects as a table, with the keys once. Each cell stays a JSON literal."""

import re
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from lowtide.core.settings import Section
from lowtide.reducers.base import Configured, Context, Draft, Reason
from lowtide.reducers.format import keeps_layout
from lowtide.reducers.jsontext import DECODER, rewrite, squeeze

OPENING = re.compile(r'(\[)\s*+\{\s*+"')
KEY = re.compile(r"[\w.@$-]+")
ROWS = msgspec.json.Decoder(list[dict[str, msgspec.Raw]])


class Settings(Section, frozen=True):
    min_rows: Annotated[int, Meta(ge=2, description="A shorter array reads better with its keys.")] = 4
    max_columns: Annotated[int, Meta(ge=1, description="In a wider table, cells are hard to tell apart.")] = 12
    min_saving: Annotated[
        float, Meta(ge=0, le=1, description="The share that a table must save over compact JSON.")
    ] = 0.15


class Toon(Configured[Settings]):
    name = "toon"
    lossless = True

    def reduce(self, draft: Draft, context: Context) -> Draft | Reason:
        if refusal := keeps_layout(draft, context):
            return refusal
        text = rewrite(draft.text, OPENING, self._table) if "[" in draft.text else draft.text
        return "no_match" if text == draft.text else draft.rearranged(text)

    def _table(self, document: str, value: Any) -> str | None:
        keys = [key for key, _ in value[0]]
        if len(value) < self.settings.min_rows or len(keys) > self.settings.max_columns:
            return None
        compact = squeeze(document)
        if '[{"' in compact[1:] or not all(map(KEY.fullmatch, keys)):  # tables do not nest
            return None
        try:
            rows = [b",".join(row.values()).decode() for row in ROWS.decode(compact)]
        except (msgspec.DecodeError, UnicodeError):
            return None
        table = "\n".join([f"[{len(rows)}]{{{','.join(keys)}}}:", *rows, ""])
        return table if len(table) <= (1 - self.settings.min_saving) * len(compact) and _read(table) == value else None


def _read(table: str) -> list[Any] | None:
    """The inverse."""
    header, *lines, _ = table.split("\n")
    keys = header[header.index("{") + 1 : -2].split(",")
    rows = DECODER.decode(f"[[{'],['.join(lines)}]]")
    return [tuple(zip(keys, row, strict=True)) for row in rows] if all(len(row) == len(keys) for row in rows) else None
