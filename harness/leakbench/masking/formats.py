"""Finds secrets by their own form, with the patterns of detect-secrets.

Only its patterns are used. Its scanner is not, because that can send what it finds to the provider, obeys
"allowlist" comments, and takes every hash for a secret.
"""

import logging
import re
import warnings
from collections.abc import Iterator
from functools import cache

from leakbench.masking.found import Found, is_placeholder

# Every pattern needs one of these. Most text has none, and never pays for the import.
_CANDIDATE = re.compile(r"(?![a-z]{16})[A-Za-z0-9]{16}|xox[a-z]-|eyJ|AKC")
_REACH = 200  # how far a pattern looks to either side of a candidate
# context.py finds the whole of these, where the patterns find a part.
_FOUND_BY_CONTEXT = ("Basic Auth Credentials", "Private Key")
# The form that most providers now use, which covers those that have no pattern: hf_, sk-ant-, glpat-.
_PREFIXED = re.compile(r"(?<![A-Za-z0-9])(?:([a-z][a-z0-9]{1,7})[_-]|AIza)([A-Za-z0-9_-]{20,})")
_NAMES_A_DIGEST = re.compile(r"sha\d+|md5|blake2.?")
_PROVIDERS = ("hf", "sk", "glpat", "pypi", "github", "gsk", "xai", None)  # None stands for Google's AIza


def by_format(text: str) -> Iterator[Found]:
    for start, end in _around_candidates(text):
        for kind, pattern in _patterns():
            for match in pattern.finditer(text, start, end):
                if found := _secret_in(match, kind):
                    yield found
    for match in _PREFIXED.finditer(text):
        if _is_token(match[1], match[2]) and not is_placeholder(match[0]):
            yield Found(*match.span(), "token")


def _around_candidates(text: str) -> list[tuple[int, int]]:
    spans: list[tuple[int, int]] = []
    for word in re.finditer(r"\S{13,}", text):
        if _CANDIDATE.search(word[0]):
            start = max(0, word.start() - _REACH)
            if spans and start <= spans[-1][1]:
                start = spans.pop()[0]
            spans.append((start, word.end() + _REACH))
    return spans


def _secret_in(match: re.Match[str], kind: str) -> Found | None:
    """A pattern's group is the secret if it is long, and otherwise only a prefix such as `ghp`."""
    groups = [index for index, text in enumerate(match.groups(), start=1) if text and len(text) >= 10]
    start, end = match.span(groups[-1] if groups else 0)
    text = match.string
    while start < end and text[start] in " \t\n\"'=:":
        start += 1
    while start < end and text[end - 1] in " \t\n\"'":
        end -= 1
    is_inside_a_word = text[start - 1 : start].isalnum() and text[start].isalnum()
    if is_inside_a_word or is_placeholder(text[start:end]):
        return None
    while end < len(text) and text[end].isalnum():  # some patterns stop at a token's shortest length
        end += 1
    return Found(start, end, kind)


def _is_token(prefix: str | None, body: str) -> bool:
    if prefix in _PROVIDERS:
        longest = max(re.split(r"[_-]", body), key=len)
        has_capitals_and_digits = re.search(r"[A-Z]", body) and re.search(r"\d", body)
        return len(longest) >= 24 or (len(longest) >= 10 and bool(has_capitals_and_digits))
    if _NAMES_A_DIGEST.fullmatch(prefix or ""):
        return False
    return any(_is_random(run) for run in re.findall(r"[A-Za-z0-9]{24,}", body))


def _is_random(run: str) -> bool:
    """Random text keeps changing between capitals, small letters and digits, and spells no long word."""
    pieces = re.findall(r"[A-Z]+|[a-z]+|\d+", run)
    has_all = all(re.search(characters, run) for characters in ("[A-Z]", "[a-z]", r"\d"))
    in_words = sum(map(len, re.findall(r"[A-Z][a-z]{3,}", run)))
    return has_all and len(pieces) > 0.45 * len(run) and in_words < len(run) / 3


@cache
def _patterns() -> list[tuple[str, re.Pattern[str]]]:
    show_warning = warnings.showwarning
    from detect_secrets.core.plugins.util import get_mapping_from_secret_type_to_class

    # Importing it sends warnings to logging, and this may be the user's own process.
    if warnings.showwarning is not show_warning:
        logging.captureWarnings(False)
    return [
        (kind, pattern)
        for kind, detector in get_mapping_from_secret_type_to_class().items()
        if kind not in _FOUND_BY_CONTEXT and not kind.startswith("Public IP")
        for pattern in getattr(detector, "denylist", ())
    ]
