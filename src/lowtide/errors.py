"""Errors that cross layers."""


class UserError(Exception):
    """Something that the user can put right. The message is one line that names the cause."""


class StoreDown(Exception):
    """The store cannot be read or written just now."""


class Conflict(Exception):
    """Another writer decided first. Nothing of the losing transaction was kept."""
