"""The ledger's names, in words. A name that is not listed is shown as it is."""

MISSES = {
    "first_request": "First request",
    "expired": "Expired while idle",
    "sweep": "Rewritten by a sweep",
    "history_changed": "Client changed the history",
    "model_changed": "Client changed the model",
    "system_changed": "Client changed the system prompt",
    "tools_changed": "Client changed the tools",
    "unexplained": "Unexplained",
}
REASONS = {
    "cold": "The cache was cold, so rewriting was free",
    "economic": "The reads saved outweigh the rewrite",
    "pressure": "The window or a price tier was close",
    "small_batch": "Too small a share of the request",
    "cannot_repay": "It would cost more than it saved",
    "too_early": "It would pay, but a later one pays better",
}
