"""Compacts JSON: on its own, beside other text, or inside a string."""

import ast
import json
import re
from typing import Annotated, Any

from msgspec import Meta

from lowtide.core.settings import Section
from lowtide.reducers.base import Configured, Context, Draft, Reason
from lowtide.reducers.calls import target
from lowtide.reducers.jsontext import DECODER, rewrite, squeeze

OPENING = re.compile(r'(?:\A|[\n:=>])[ \t]*+(\{\s*+"|\[\s*+["{\[\d-])')
BRACKET = re.compile(r'[{\[]\s*+["{\[\d\\-]')
"""Both of the patterns beside it need one, and it is far quicker to look for."""
PYTHON_STRING = re.compile(r"""='[{\[]\\n[^'\\\n]*+(?:\\[\\'nrt][^'\\\n]*+)*+'""")  # as in a logged SDK object
JSON_FILE = re.compile(r"\w\.(?:json[c5]?|ipynb)\b(?!\()")
NESTED = ('"{\\', '"[\\', '"[{')


class Settings(Section, frozen=True):
    min_chars: Annotated[int, Meta(ge=0, description="Shorter JSON is more likely a quoted line than data.")] = 120


class Format(Configured[Settings]):
    name = "format"
    lossless = True

    def reduce(self, draft: Draft, context: Context) -> Draft | Reason:
        if refusal := keeps_layout(draft, context):
            return refusal
        if not BRACKET.search(draft.text):
            return "no_match"
        text = rewrite(PYTHON_STRING.sub(_python_string, draft.text), OPENING, self._compact)
        return "no_match" if text == draft.text else draft.rearranged(text)

    def _compact(self, document: str, value: Any) -> str:
        return document if len(document) < self.settings.min_chars else _compact(document)


def keeps_layout(draft: Draft, context: Context) -> Reason | None:
    """Why the white space of this output may matter: it may be a file's, or what a failed test is about."""
    if draft.kind not in ("command", "data") or JSON_FILE.search(target(context.call)):
        return "source"
    return "failed_call" if context.is_error else None


def _compact(document: str) -> str:
    """`document` compacted, if it is JSON and still means the same. Each level of nesting is checked on its own."""
    try:
        value, compact = DECODER.decode(document), squeeze(document)
        if DECODER.decode(compact) != value:
            return document
    except (ValueError, RecursionError):
        return document
    return squeeze(compact, _json_string) if any(start in compact for start in NESTED) else compact


def _json_string(literal: str) -> str:
    if not literal.startswith(NESTED):
        return literal
    escaped = "\\u" in literal  # a lone surrogate can be written in no other way
    return min(literal, json.dumps(_compact(json.loads(literal)), ensure_ascii=escaped), key=len)


def _python_string(found: re.Match[str]) -> str:
    literal = found[0][1:]
    if not literal.isprintable():
        return found[0]
    return "=" + min(literal, repr(_compact(ast.literal_eval(literal))), key=len)
