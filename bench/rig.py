"""What the benchmarks share: the tests' fixtures, and made-up tool output."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parent.parent / "tests"))

WORDS = ("tide", "shore", "gull", "rope", "mast", "wave", "dune", "kelp", "pier", "salt", "wind", "reef")


def output(rng, size):
    """Lines that no reducer shortens, each with an identifier for the index."""
    lines = (f"{' '.join(rng.choices(WORDS, k=9))} site_{rng.randrange(5000)}" for _ in range(size // 55))
    return "\n".join(lines)
