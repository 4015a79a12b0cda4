"""Decisions about a conversation. Nothing here does I/O or reads a clock."""
