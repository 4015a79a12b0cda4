"""`lowtide dashboard`."""


def dashboard() -> None:
    raise NotImplementedError
