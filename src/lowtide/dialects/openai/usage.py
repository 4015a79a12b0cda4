"""The token counts of both APIs, which differ only in their names."""

from lowtide.dialects.base import Usage
from lowtide.dialects.openai.content import Json


class Tally:
    """The usage of one turn's rounds."""

    def __init__(self, input: str, output: str) -> None:
        self._input, self._output = f"{input}_tokens", f"{output}_tokens"
        self._last: Json = {}
        self._spoken = self._reasoned = 0

    def add(self, reported: Json | None) -> Usage:
        """The provider's count of input includes what was read from the cache and written to it."""
        self._last = reported = reported or {}
        details = reported.get(f"{self._input}_details") or {}
        read, written = details.get("cached_tokens") or 0, details.get("cache_write_tokens") or 0
        long = min(written, (details.get("cache_write_tokens_details") or {}).get("ttl_12h_tokens") or 0)
        output = reported.get(self._output) or 0
        self._spoken += output
        self._reasoned += (reported.get(f"{self._output}_details") or {}).get("reasoning_tokens") or 0
        return Usage(max(0, (reported.get(self._input) or 0) - read - written), read, written - long, long, output)

    def told(self) -> Json | None:
        """What the client is told: the last round's input, and the output of all."""
        if not self._last:
            return None
        told: Json = self._last | {self._output: self._spoken}
        told["total_tokens"] = (told.get(self._input) or 0) + self._spoken
        if self._reasoned:
            name = f"{self._output}_details"
            told[name] = (told.get(name) or {}) | {"reasoning_tokens": self._reasoned}
        return told
