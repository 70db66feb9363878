"""Masks text, and remembers the secrets that this process has come across.

A password is easy to know in `password="..."`, and impossible to know alone in an error. So the places where
secrets come in are read first, and their values are then masked everywhere.
"""

import os
import threading
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import pairwise

from leakbench.masking.context import by_context
from leakbench.masking.formats import by_format
from leakbench.masking.found import Found, without_overlaps
from leakbench.masking.known import Known, in_environment, telling_parts
from leakbench.masking.names import kind_of

MASK = "<secret>"
_TEXTS_CACHED = 20_000  # `watch` stores the same few thousand strings every few seconds


class Masker:
    def __init__(self, secrets: Mapping[str, str]) -> None:
        self.known = Known(secrets)
        self.find = lru_cache(_TEXTS_CACHED)(self._find)

    def __call__(self, text: str) -> str:
        pieces, end = [], 0
        for found in self.find(text):
            pieces += [text[end : found.start], MASK]
            end = found.end
        return "".join([*pieces, text[end:]]) if pieces else text

    def _find(self, text: str) -> list[Found]:
        places = [*self.known.find(text), *by_format(text), *by_context(text)]
        return without_overlaps(place for place in places if text[place.start : place.end] not in MASK)


class _Memory:
    def __init__(self) -> None:
        self._lock = threading.RLock()  # a signal handler may print
        self._learnt: dict[str, str] = {}
        self._environment: dict[str, str] = {}
        self._masker: Masker | None = None

    def add(self, secrets: Mapping[str, str]) -> None:
        with self._lock:
            if not secrets.keys() <= self._learnt.keys():
                self._learnt = {**secrets, **self._learnt}
                self._masker = None

    def masker(self) -> Masker:
        with self._lock:
            environment = dict(os.environ)  # a notebook or a conftest.py may set a variable at any time
            if self._masker is None or environment != self._environment:
                self._environment = environment
                self._masker = Masker(self._learnt | in_environment(environment))
            return self._masker


_memory = _Memory()


def masker() -> Masker:
    """Masks with all that is known now. For many texts, one of these is quicker than `mask`."""
    return _memory.masker()


def mask(text: str) -> str:
    return masker()(text)


def mask_words(words: Sequence[str]) -> list[str]:
    """For a command's arguments, where a secret's flag is the word before it."""
    masked = []
    for before, word in pairwise(["", *words]):
        is_value = before.startswith("--") and "=" not in before and not word.startswith("-")
        masked.append(MASK if is_value and kind_of(before, word) else mask(word))
    return masked


def learn(text: str) -> None:
    """Remembers the secrets that stand in this text after a name or a flag, or in a URL."""
    for found in by_context(text):
        learn_value(text[found.start : found.end], found.kind)


def learn_value(secret: str, kind: str) -> None:
    _memory.add(dict.fromkeys(telling_parts(secret, kind), kind))


def learn_environment(env: Mapping[str, str]) -> None:
    """For variables that are not leakbench's own, such as those of a job that is running already."""
    _memory.add(in_environment(env))
