"""Small pieces of English that every stage needs, and the callback through which work reports progress."""

import hashlib
import re
from collections.abc import Callable, Iterable
from difflib import get_close_matches

_UNPRINTABLE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def printable(text: str) -> str:
    """Without colour codes and control characters, which a terminal would obey and XML cannot hold."""
    return _UNPRINTABLE.sub("", text)


def unknown(kind: str, word: str, valid: Iterable[str]) -> str:
    """For example: "no key 'pyhton'. Did you mean 'python'?" """
    words = [str(word) for word in valid]
    nearest = get_close_matches(word.lower(), words, n=1, cutoff=0.5)
    hint = f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from: {', '.join(words)}."
    return f"no {kind} {word!r}. {hint}"


def each(name: str) -> str:
    return f"per {name}"


def digest(*parts: object) -> str:
    """A short hash of these values, which is the same on any machine."""
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]


def plural(name: str) -> str:
    if name.endswith("y") and name[-2:-1] not in "aeiou":
        return f"{name[:-1]}ies"
    return f"{name}es" if name.endswith(("tch", "nch", "rch", "sh", "s", "x")) else f"{name}s"


def counted(count: int, name: str) -> str:
    return f"{count:,} {name if count == 1 else plural(name)}"


Progress = Callable[[str], None]


def silent(message: str) -> None:
    pass


def titled(progress: Progress, title: str) -> Progress:
    return lambda message: progress(f"{title}: {message}")
