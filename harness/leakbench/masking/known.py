"""Finds secrets whose values are known, however they are spelt, and even if they were cut short."""

import base64
import json
import re
from collections.abc import Iterator, Mapping
from urllib.parse import quote, quote_plus, unquote

from leakbench.masking.context import by_context
from leakbench.masking.found import IN_A_URL, Found
from leakbench.masking.names import is_secret_variable, is_stand_in

# Where pytest, a library or leakbench has left something out.
_CUT = re.compile(r" ?\[\.\.\.\] ?|\.\.\.|…|\*+")
_SHORTEST_BESIDE_A_CUT = 6
_SHORTEST_AT_A_LINE_END = 12  # most lines end without a cut, so this takes more evidence
_SHORTEST_LINE = 16  # of a secret that has several lines
_LONGEST_WORD = 12


def in_environment(env: Mapping[str, str]) -> dict[str, str]:
    """The secrets in these variables, each with "$NAME" as its kind."""
    secrets = {}
    for name, value in sorted(env.items(), reverse=True):
        for found in by_context(value):
            for part in telling_parts(value[found.start : found.end], found.kind):
                secrets[part] = f"${name}"
    for name, value in sorted(env.items(), reverse=True):
        if is_secret_variable(name, value.strip()):
            secrets[value.strip()] = f"${name}"
    return secrets


def telling_parts(secret: str, kind: str) -> list[str]:
    """What is worth looking for in other text. A short word would be found where it means something else."""
    parts = [secret]
    if kind == IN_A_URL:
        user, _, password = secret.partition(":")
        if password in ("", "x", "x-oauth-basic"):  # the token is in the user's place
            parts = [] if user.isalpha() and len(user) <= _LONGEST_WORD else [user]
        else:
            parts = [] if password == user else [password]
        parts += map(unquote, list(parts))
    return [part for part in parts if len(part) >= (8 if part.isalpha() else 6) and not is_stand_in(part)]


class Known:
    def __init__(self, kinds: Mapping[str, str]) -> None:
        """`kinds` has the kind of each secret."""
        self._kinds = {spelling: kind for secret, kind in kinds.items() for spelling in _spellings(secret)}

    def find(self, text: str) -> Iterator[Found]:
        cuts = [cut.span() for cut in _CUT.finditer(text)]
        for secret, kind in self._kinds.items():
            if secret[:_SHORTEST_BESIDE_A_CUT] not in text and secret[-_SHORTEST_BESIDE_A_CUT:] not in text:
                continue
            for start, end in _whole(secret, text):
                yield Found(start, end, kind)
            if len(secret) > _SHORTEST_BESIDE_A_CUT:
                for start, end in _pieces(secret, text, cuts):
                    yield Found(start, end, kind)


def _spellings(secret: str) -> set[str]:
    data = secret.encode(errors="backslashreplace")
    escaped = {repr(secret)[1:-1], ascii(secret)[1:-1], repr(data)[2:-1], json.dumps(secret)[1:-1]}
    escaped |= {spelling.replace("'", "\\'") for spelling in escaped}
    return {
        secret,
        *escaped,
        *(spelling.replace("\\", "\\\\") for spelling in escaped),
        secret.encode("unicode_escape").decode(),  # as in a test's id
        secret.replace("'", "'\"'\"'"),  # as a shell has it
        " ".join(secret.split()),
        quote(data),
        quote(data, safe=""),
        quote_plus(data),
        base64.b64encode(data).decode().rstrip("="),
        *(line for line in re.findall(r"(?m)^[A-Za-z0-9+/=]+$", secret) if len(line) >= _SHORTEST_LINE),
    }


def _occurrences(part: str, text: str) -> Iterator[int]:
    start = text.find(part)
    while start >= 0:
        yield start
        start = text.find(part, start + 1)


def _whole(secret: str, text: str) -> Iterator[tuple[int, int]]:
    """A secret that could be a word or a number is not looked for inside longer ones."""
    is_ordinary = len(secret) <= _LONGEST_WORD and re.fullmatch(r"\d+|[a-z]+", secret)
    for start in _occurrences(secret, text):
        end = start + len(secret)
        beside = text[start - 1 : start] + text[end : end + 1]
        if not (is_ordinary and re.search(r"\w", beside)):
            yield start, end


def _pieces(secret: str, text: str, cuts: list[tuple[int, int]]) -> Iterator[tuple[int, int]]:
    """The secret's beginning just before a cut, and its end just after one."""
    for start in _occurrences(secret[:_SHORTEST_BESIDE_A_CUT], text):
        end = start + _common_length(secret, text[start : start + len(secret)])
        ends_a_line = end - start >= _SHORTEST_AT_A_LINE_END and text[end : end + 1] in ("", "\n")
        if ends_a_line or any(start < cut_start <= end <= cut_end for cut_start, cut_end in cuts):
            yield start, end
    for last in _occurrences(secret[-_SHORTEST_BESIDE_A_CUT:], text):
        end = last + _SHORTEST_BESIDE_A_CUT
        start = end - _common_length(secret[::-1], text[max(0, end - len(secret)) : end][::-1])
        starts_a_line = end - start >= _SHORTEST_AT_A_LINE_END and text[start - 1 : start] in ("", "\n")
        if starts_a_line or any(cut_start <= start <= cut_end < end for cut_start, cut_end in cuts):
            yield start, end


def _common_length(first: str, second: str) -> int:
    length = 0
    while length < min(len(first), len(second)) and first[length] == second[length]:
        length += 1
    return length
