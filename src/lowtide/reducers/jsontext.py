"""JSON handled as text, so that every number, escape and repeated key stays as it was written."""

import json
import re
from collections.abc import Callable
from typing import Any

STRING = r'"[^"\\\n]*+(?:\\.[^"\\\n]*+)*+"'
STRINGS = re.compile(f"({STRING})")
MAX_FAILURES = 64
"""A failed parse costs time in proportion to its position, so only so many are tried."""

DECODER = json.JSONDecoder(
    parse_int=str.encode, parse_float=str.encode, parse_constant=str.encode, object_pairs_hook=tuple
)
"""Tells apart all that JSON does: numbers are their own bytes, and objects are tuples of pairs."""


def squeeze(document: str, string: Callable[[str], str] = str) -> str:
    """Valid JSON without the white space between its tokens, each string literal passed through `string`."""
    parts = STRINGS.split(document)
    parts[::2] = "".join('"'.join(parts[::2]).split()).split('"')
    parts[1::2] = map(string, parts[1::2])
    return "".join(parts)


def rewrite(text: str, opening: re.Pattern[str], edit: Callable[[str, Any], str | None]) -> str:
    """Passes each JSON value that starts at the group of `opening` to `edit`, as text and as parsed.

    Where `edit` returns None, the search goes on inside the value.
    """
    parts: list[str] = []
    done, at, failures, budget = 0, 0, 0, 4 * len(text)
    while failures < MAX_FAILURES and budget > 0 and (found := opening.search(text, at)):
        start = found.start(1)
        try:
            value, stop = DECODER.raw_decode(text, start)
            edited = edit(text[start:stop], value)
        except json.JSONDecodeError as error:
            failures, at = failures + 1, max(error.pos, start + 1)
            continue
        except RecursionError:
            break
        budget -= stop - start
        if edited is None:
            at = start + 1
        else:
            parts += text[done:start], edited
            done = at = stop
    return "".join([*parts, text[done:]])
