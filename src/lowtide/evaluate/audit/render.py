"""The report for people."""


def printable(text: str) -> str:
    """A name from a log can neither steer a terminal nor break a line."""
    return "".join(char if char.isprintable() else "?" for char in text)
