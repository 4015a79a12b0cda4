"""The store of one replay: in memory, for one tenant, and gone afterwards."""

from collections.abc import Iterator, Mapping, Sequence

from lowtide.core.ports import Batch, Line, Nodes, Original
from lowtide.errors import Conflict


class Scratch:
    def __init__(self, lessons: Mapping[str, float]) -> None:
        self._lessons = lessons
        self._nodes: Nodes = {}
        self._originals: dict[str, Original] = {}
        self._tips: dict[str, bytes] = {}
        self._own_calls: list[Line] = []

    def read(self, tenant: str, keys: Sequence[bytes]) -> Nodes:
        return {key: self._nodes[key].copy() for key in keys if key in self._nodes}

    def write(self, *batches: Batch) -> None:
        for batch in batches:
            self._write(batch)

    def _write(self, batch: Batch) -> None:
        """A replay is its journal's only writer, so a conflict is a fault, and nothing is undone."""
        for row in batch.rows:
            node = self._nodes.setdefault(row.key, {})
            if row.slot not in node or row.on_conflict == "replace":
                node[row.slot] = row.value
            elif row.on_conflict == "fail":
                raise Conflict
        if batch.tip:
            self._tips[batch.thread] = batch.tip
        for original in batch.originals:
            self._originals.setdefault(original.id, original)
        self._own_calls += [line for line in batch.lines if line.kind != "turn"]

    def original(self, tenant: str, id: str) -> Original | None:
        return self._originals.get(id)

    def originals(self, tenant: str, conversation: str) -> Iterator[Original]:
        return reversed(self._originals.values())

    def tip(self, tenant: str, thread: str) -> bytes | None:
        return self._tips.get(thread)

    def totals(self, tenant: str | None, prefix: str = "", since: float = 0.0) -> dict[str, float]:
        """A replay never rolls up, so these are what earlier conversations have taught."""
        return {path: value for path, value in self._lessons.items() if path.startswith(prefix)}

    def spent(self, tenant: str, kind: str, since: float) -> float:
        return sum(line.actual_usd or 0.0 for line in self._own_calls if line.kind == kind and line.at >= since)
