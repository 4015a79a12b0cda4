"""History that a client copies into a new file when a session is resumed or forked."""

import msgspec
from xxhash import xxh3_128

from lowtide.evaluate.logs import claude_code, codex
from lowtide.evaluate.logs.recording import Recording

# The formats that copy history, and whether a copy keeps its times. In the others, equal turns are separate runs.
KEEPS_TIMES = {claude_code.NAME: True, codex.NAME: False}


def fingerprints(recording: Recording) -> list[bytes]:
    """For each turn, a digest of the history up to its reply, which a copy shares."""
    if recording.format not in KEEPS_TIMES:
        return []
    hasher, found = xxh3_128(str(recording.started if KEEPS_TIMES[recording.format] else "").encode()), []
    for message in recording.messages:
        hasher.update(msgspec.json.encode(message, order="sorted"))
        found.append(hasher.digest())
    return found[1::2]
