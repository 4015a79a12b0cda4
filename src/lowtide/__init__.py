"""lowtide cuts what LLM agents cost to run."""

__version__ = "0.1.0"
