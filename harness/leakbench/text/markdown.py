"""Ways to put someone else's text into GitHub's Markdown so that it stays text, and holds no secret."""

import re

from leakbench.masking import mask
from leakbench.wording import printable

_MARKUP = re.compile(r"[\\`*\[\]<>|~&$]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])|^[-+=#]")
_LIST_NUMBER = re.compile(r"^\d+(?=[.)]( |$))")
# A backslash does not stop GitHub from notifying a person or linking an issue. A code span does.
_MENTION = re.compile(r"(?<![\w/])((?:@[\w-]+|#\d+)(?:[@#][\w-]+)*)")


def _one_line(text: str) -> str:
    return " ".join(mask(printable(text)).split())


def _ticks(text: str, fewest: int) -> str:
    return "`" * max([fewest, *(len(run) + 1 for run in re.findall("`+", text))])


def plain(text: str) -> str:
    parts = enumerate(_MENTION.split(_one_line(text)))
    escaped = "".join(code(part) if index % 2 else _MARKUP.sub(r"\\\g<0>", part) for index, part in parts)
    return _LIST_NUMBER.sub(r"\g<0>\\", escaped)


def prose(text: str) -> str:
    """As `plain`, but what a case's author set between backticks is shown as code."""
    parts = enumerate(re.split(r"(?<!`)`([^`]+)`(?!`)", text))
    return "".join(code(part) if index % 2 else _spaced(part) for index, part in parts).strip()


def _spaced(text: str) -> str:
    inner = plain(text)
    before = " " if text[:1].isspace() else ""
    after = " " if inner and text[-1].isspace() else ""
    return before + inner + after


def code(text: str) -> str:
    text = _one_line(text) or "?"
    padding = " " if "`" in (text[0], text[-1]) else ""
    return f"{_ticks(text, 1)}{padding}{text}{padding}{_ticks(text, 1)}"


def block(text: str, language: str = "text") -> str:
    text = mask(printable(text)).strip("\n")
    return f"{_ticks(text, 3)}{language}\n{text}\n{_ticks(text, 3)}"


def link(url: str) -> str:
    return f"<{url}>" if re.fullmatch(r"https?://[^\s<>`]+", url) else plain(url)


def shortened(text: str, limit: int) -> str:
    """Keeps both ends, since an error's cause comes last."""
    text = mask(printable(text))  # first, or half a secret would stay
    if len(text) <= limit:
        return text
    gap = "\n[...]\n"
    half = (limit - len(gap)) // 2
    return text[:half] + gap + text[-half:]
