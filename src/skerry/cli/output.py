"""Everything but the model's answer goes to stderr, so that stdout can be piped."""

import sys

from skerry.errors import SkerryError


def note(text: str, end: str = "\n") -> None:
    print(text, end=end, file=sys.stderr, flush=True)


def report(error: SkerryError) -> None:
    note("skerry: " + " ".join(str(error).splitlines()))
