"""Strict simulated providers: Anthropic Messages, OpenAI Responses and OpenAI Chat, around a scripted model.

Nothing here is shared with lowtide's dialects or its cache model, so that each checks the other.
"""

from lowtide.simulator.prompt import Prompt, Say, Use
from lowtide.simulator.server import Canned, Cut, Overloaded, Provider, Record

__all__ = ["Canned", "Cut", "Overloaded", "Prompt", "Provider", "Record", "Say", "Use"]
