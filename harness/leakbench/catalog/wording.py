"""How a mistyped name is answered."""

from collections.abc import Iterable
from difflib import get_close_matches


def unknown(kind: str, word: str, valid: Iterable[str]) -> str:
    """For example: "no key 'pyhton'. Did you mean 'python'?" """
    words = [str(word) for word in valid]
    nearest = get_close_matches(word.lower(), words, n=1, cutoff=0.5)
    hint = f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from: {', '.join(words)}."
    return f"no {kind} {word!r}. {hint}"
