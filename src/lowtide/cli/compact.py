"""`lowtide compact`."""


def compact() -> None:
    raise NotImplementedError
