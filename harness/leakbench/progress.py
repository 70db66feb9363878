"""How long work says what it is doing, without knowing who listens."""

from collections.abc import Callable

Progress = Callable[[str], None]


def silent(message: str) -> None:
    pass


def titled(progress: Progress, title: str) -> Progress:
    return lambda message: progress(f"{title}: {message}")
