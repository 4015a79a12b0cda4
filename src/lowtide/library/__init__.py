"""lowtide inside the user's own process, with no server."""

from lowtide.gateway.compact import Compacted
from lowtide.library.api import Lowtide, compact, stats, wrap

__all__ = ["Compacted", "Lowtide", "compact", "stats", "wrap"]
