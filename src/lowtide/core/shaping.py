"""Runs the reducers over a message that is arriving for the first time."""

from collections.abc import Reversible, Sequence
from functools import partial

from lowtide.core.conversation import Message, Output
from lowtide.core.markers import marker, original_id
from lowtide.core.ports import Original
from lowtide.core.records import Arrival
from lowtide.core.situation import Situation
from lowtide.dialects.base import Edit
from lowtide.reducers import Context, Earlier, Reducer, shape
from lowtide.sweep.candidates import brief


def arrive(
    situation: Situation, message: Message, reducers: Sequence[Reducer], text_outputs: bool
) -> tuple[Arrival, list[Original]]:
    """With `text_outputs`, a user message that follows a reply is taken for a command's output."""
    thread, meter = situation.thread, situation.meter
    as_text = text_outputs and message.role == "user" and thread.turn > 0 and not message.outputs
    outputs = [Output("", text) for text in message.texts] if as_text else message.outputs
    earlier: Reversible[Earlier] = thread.earlier.values()
    if situation.markers == "off":  # nothing tells a reducer which parts of a shaped output are gone
        earlier = [seen for seen in thread.earlier.values() if seen.shown == seen.original]
    texts, originals = {}, []
    saved: list[tuple[str, int]] = []
    leans_on: list[str] = []
    for slot, output in enumerate(outputs):
        if output.blocks or output.pinned or not (reducers or situation.advice):
            continue
        call, id = thread.call(output.call_id), original_id(output.text)
        mark = partial(marker, id=id, mode=situation.markers) if situation.may_hide and not as_text else None
        context = Context(call, output.is_error, thread.turn, earlier, mark)
        shaped = shape(output.text, context, reducers, meter.timer)
        if situation.advice:
            shaped = situation.advice.shape(situation, output, context, shaped)
        meter.reduced(shaped.declined, shaped.seconds)
        if shaped.saved and shaped.text.strip():
            texts[slot] = shaped.text
            saved += shaped.saved.items()
            leans_on += shaped.leans_on
            hiders = shaped.saved.keys() - {reducer.name for reducer in reducers if reducer.lossless}
            component = max(sorted(hiders or shaped.saved), key=shaped.saved.__getitem__)
            label = brief(call) if call else "output"
            id = id if shaped.lossy else original_id(f"{id} lossless")
            originals.append(Original(id, output.text, component, label, None, shaped.text, shaped.lossy))
    edit = None if not texts else Edit(texts=texts) if as_text else Edit(outputs=texts)
    return Arrival(edit, tuple(saved), tuple(leans_on)), originals
