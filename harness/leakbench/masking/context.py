"""Finds secrets by what stands around them: in a URL, after a name or a flag, or in a header."""

import re
from collections.abc import Iterator

from leakbench.masking.found import IN_A_URL, Found
from leakbench.masking.names import is_stand_in, kind_of, may_name_a_secret

# A password that was not encoded may hold "@" or "/". Digits after the colon are a port, though.
_USER_INFO = re.compile(
    r"""(?<=://)(?: [^/\s"'`?\#]+ | [^/\s"'`:@\[]+ : (?!\d+[/?\#]) [^\s"'`@]+ ) (?=@[\w\[{$%/<])""", re.X
)
_PARAMETER = re.compile(r"""[?&;#]([\w.-]+)=([^&#\s"'`<>\\]*[^&#\s"'`<>\\.,;:)\]])""")
_SIGNS_A_URL = re.compile(r"(.*[-_])?(sig|signature|token|key|credential|auth|hmac|jwt|accesskeyid)", re.I)
_SHORTEST_SIGNATURE = 8
_TOKEN_IN_A_PATH = re.compile(r"://[^/\s]+/t/([\w-]{16,})/")  # as conda's channels have it

# In text that has been through repr or JSON, the quotes are escaped.
_QUOTED = r"""[bBrRuUfF]{0,2}(?P<quote>\\*(?:"{3}|'{3}|["']))(?P<value>(?:\\.|[^\\\n])*?)(?:(?P=quote)|$)"""
_NAME = re.compile(r"(?<![\w-])-{0,2}[A-Za-z_][\w-]{1,80}")
_AFTER_A_NAME = re.compile(
    r"""(?:\\*["'])? \]? (?: [ ]*:[ ]*[\w.\[\]| ]{1,40}? (?==) )?"""  # a closing quote, or an annotation
    r"""[ ]* (?: [:=!]= | => | [=:] ) [ ]* (?: \( | \[ | (?:\w+\.)*(?:Secret\w*|str|bytes|fromhex)\( )?"""
    + _QUOTED,
    re.X | re.M,
)
_NEXT_ARGUMENT = re.compile(r"""\\*["'], *""" + _QUOTED, re.M)
_SETS_BY_NAME = re.compile(r"""\b(get|getenv|setenv|putenv|setdefault|setattr|add_header)\(\\*["']$""")
_AFTER_A_FLAG = re.compile(" +" + _QUOTED, re.M)
_UNQUOTED = re.compile(
    r"""(?P<sign>=| *[=:] +|:| +)(?P<value>[^\s"'`,;&()\[\]{}<>\\=][^\s"'`,;&()\[\]\\]*)"""
)
_NAME_IN_CODE = re.compile(r"[-*]*[A-Za-z_]\w*(\.[A-Za-z_]\w*)*:?")
_LOGIN = re.compile(
    r"""(?i:auth|login|credentials) ?[=:]? ?\( ?(?:"[^"\n]*"|'[^'\n]*'|[\w.]+), *""" + _QUOTED
)
_HEADER = re.compile(
    r"""(?i:authorization\W{1,8}(?:basic|token|bearer)) +([\w.~+/=-]{6,})"""
    r"""|\bBearer +((?=[a-z]*[^a-z\s.])[\w.~+/=-]{12,})"""
)
_COOKIES = re.compile(r"""(?i:\bcookie)\\*["']?: *\\*["']?([\w.-]+=[^\n"'\\]{8,})""")
_PRIVATE_KEY = re.compile(
    r"-----BEGIN [A-Z0-9 ]*PRIVATE KEY[A-Z ]*-----(?:\s|\\+[nr])*"
    r"(?:((?s:.){16,8000}?)(?:\s|\\+[nr])*-----END |((?:[A-Za-z0-9+/=]{16,}(?:\s|\\+[nr])*)+))"
)


def by_context(text: str) -> Iterator[Found]:
    yield from _in_urls(text)
    for name in _NAME.finditer(text):
        if may_name_a_secret(name[0]) and (found := _value_after(name, text)):
            yield found
    for match in _LOGIN.finditer(text):
        if kind_of("password", match["value"]):
            yield Found(*match.span("value"), "password")
    for pattern, kind in ((_HEADER, "token"), (_COOKIES, "cookie"), (_PRIVATE_KEY, "private key")):
        for match in pattern.finditer(text):
            group = match.lastindex or 0
            if not is_stand_in(match[group]):
                yield Found(*match.span(group), kind)


def _in_urls(text: str) -> Iterator[Found]:
    for match in _USER_INFO.finditer(text):
        is_ssh_user = ":" not in match[0] and (match[0] == "git" or text.endswith("ssh://", 0, match.start()))
        user, _, password = match[0].partition(":")
        is_template = is_stand_in(password or user) and (is_stand_in(user) or not password.isalpha())
        if not (is_ssh_user or is_template):
            yield Found(*match.span(), IN_A_URL)
    for match in _PARAMETER.finditer(text):
        name, value = match.groups()
        if _SIGNS_A_URL.fullmatch(name) and len(value) >= _SHORTEST_SIGNATURE and not is_stand_in(value):
            yield Found(*match.span(2), IN_A_URL)
    for match in _TOKEN_IN_A_PATH.finditer(text):
        if not is_stand_in(match[1]):
            yield Found(*match.span(1), IN_A_URL)


def _value_after(name: re.Match[str], text: str) -> Found | None:
    is_flag = name[0].startswith("-")
    value = _AFTER_A_NAME.match(text, name.end())
    if value is None and (is_flag or _SETS_BY_NAME.search(text, max(0, name.start() - 20), name.start())):
        value = _NEXT_ARGUMENT.match(text, name.end())
    if value is None and is_flag:
        value = _AFTER_A_FLAG.match(text, name.end())
    if value is None:
        value = _UNQUOTED.match(text, name.end())
        if value is None or not _is_literal(name, value, text):
            return None
    if is_flag and value["value"].startswith("-"):  # the next flag
        return None
    kind = kind_of(name[0], value["value"])
    return Found(*value.span("value"), kind) if kind else None


def _is_literal(name: re.Match[str], unquoted: re.Match[str], text: str) -> bool:
    """Tells `password=hunter2` in a command or a log from `password=password` in code, and from prose."""
    sign, value = unquoted["sign"], unquoted["value"]
    following = text[unquoted.end() : unquoted.end() + 1]
    if name[0].startswith("-"):
        return sign == "=" or (sign.isspace() and not re.fullmatch(r"[A-Z]+|[a-z]{1,6}", value))
    if sign.isspace() or following in ("(", "[") or value.startswith(":"):
        return False
    if not _NAME_IN_CODE.fullmatch(value):
        return sign == "=" or not re.fullmatch(r"[\d.:-]+|[A-Za-z_]+[.!?]+", value)
    if "." in value:
        return False
    is_argument = following in (",", ")") or text.endswith(("(", ", "), 0, name.start())
    if sign == "=" and not is_argument:
        return True
    return re.fullmatch(r"(?=.*\d)[A-Za-z0-9]{7,}", value) is not None and not may_name_a_secret(value)
