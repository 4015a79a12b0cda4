"""`lowtide doctor`."""


def doctor() -> None:
    raise NotImplementedError
