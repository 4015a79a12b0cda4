"""The expand tool as the model sees it.

Reasoning is bound to the tool list, so these words must never change: a live thread would lose all of it.
"""

DESCRIPTION = (
    "Fetch text that was hidden from this conversation to save space: wherever a [lowtide: ...] marker stands, or an "
    "old tool result or input was cleared. It comes back exactly as it was. Give id (optionally with lines or "
    "search), or search alone to look through everything hidden. Never guess at hidden text or copy a marker."
)
SCHEMA = {
    "type": "object",
    "properties": {
        "id": {"type": "string", "description": "From a marker"},
        "lines": {"type": "string", "description": "A range such as 40-90"},
        "search": {"type": "string", "description": "Literal text to find"},
    },
}
CHARS = len(DESCRIPTION) + len(str(SCHEMA))
