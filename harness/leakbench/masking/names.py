"""Decides from a name and its value whether the value is a secret.

In machine learning a token is mostly a piece of a word, and a key is mostly a dictionary's. So the vaguer
the name, the more the value has to look like a secret.
"""

import os
import re
from functools import lru_cache

from leakbench.masking.found import is_placeholder

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_PASSWORD = re.compile(r"\w*(password|passwd|passphrase)s?|pwd|pw")
_OWNS_A_PASS = {"db", "database", "user", "admin", "root", "smtp", "mail", "ftp", "redis", "proxy", "key"}
_OWNS_A_CREDENTIAL = {
    *("api", "access", "auth", "secret", "private", "client", "account", "service", "app", "license"),
    *("signing", "encryption", "master", "refresh", "bearer", "oauth", "security", "subscription", "bot"),
}
_OF_A_VOCABULARY = {
    *("pad", "padding", "unk", "unknown", "bos", "eos", "sep", "cls", "mask", "oov", "special", "stop"),
    *("start", "end", "next", "last", "first", "image", "video", "audio", "added", "new", "max", "num"),
}
_OF_A_LOOKUP = {
    *("cache", "sort", "primary", "foreign", "public", "pub", "partition", "hash", "dict", "object", "row"),
    *("idempotency", "gpg", "config"),
}
_ANY_SECRET_WORD = re.compile(
    r"TOKEN(?!I[SZ])|SECRET|PASSW|PASSPHRASE|CREDENTIAL|PRIVATE|COOKIE|WEBHOOK"
    r"|(^|_)([A-Z]*KEYS?|PASS|PAT|AUTH|AUTHORIZATION|DSN|JWT|CREDS)(_|$)|_PWD?$",
    re.I,
)
# A variable that ends in one of these says where a secret is, or how it is used.
_ABOUT_A_SECRET = {
    *("file", "path", "dir", "sock", "name", "type", "backend", "provider", "method", "mode", "scheme"),
    *("user", "username", "host", "region", "enabled", "limit"),
}
_GIT_SETTING_NAME = re.compile(r"GIT_CONFIG_KEY_\d+")
_STAND_INS = {
    *("none", "null", "true", "false", "enabled", "disabled", "default", "required", "optional", "empty"),
    *("password", "secret", "example", "changeme", "dummy", "test", "testing", "unused", "auto", "string"),
}
_TEMPLATE = re.compile(r"<.*>|\[[^][]*\]|\$\{.*\}|\$[A-Z_]+|%(\(\w+\))?s|\W*|.*\{[\w.\[\]()'\"!:]*\}.*", re.S)
_VARIABLE_NAME = re.compile(r"[A-Z]+(_[A-Z]+)+")
_SHORTEST_PASSWORD = 4
_SHORTEST_IN_ENVIRONMENT = 6  # "1" or "true" is a switch, and would match everywhere
_SHORTEST_CODE = 8  # of letters and digits mixed
_SHORTEST_PHRASE = 14  # of words joined by punctuation


def kind_of(name: str, value: str) -> str | None:
    """The kind of secret that `name = value` sets, if any."""
    meaning = _meaning_of(name)
    if meaning is None or is_stand_in(value, name) or _is_a_path(value):
        return None
    if _VARIABLE_NAME.fullmatch(value) and _meaning_of(value):  # api_key="HF_TOKEN" names a variable
        return None
    kind, is_certain = meaning
    if is_certain:
        is_prose = kind != "password" and value.count(" ") > 1
        return kind if len(value) >= _SHORTEST_PASSWORD and not is_prose else None
    if kind == "key":
        return kind if _looks_random(value) else None
    return kind if _looks_like_a_token(value) else None


def may_name_a_secret(name: str) -> bool:
    return _meaning_of(name) is not None


def is_secret_variable(name: str, value: str) -> bool:
    """Variables get the benefit of the doubt, since the environment is where secrets are meant to be."""
    if not _ANY_SECRET_WORD.search(name) or _GIT_SETTING_NAME.fullmatch(name):
        return False
    words = _words(name)
    if words[-1] in _ABOUT_A_SECRET or (len(words) > 1 and words[-2] in _OF_A_VOCABULARY - {"new"}):
        return False
    if value.isdigit() and "tokens" in words:  # a count
        return False
    return len(value) >= _SHORTEST_IN_ENVIRONMENT and not is_stand_in(value, name) and not _is_a_path(value)


def is_stand_in(value: str, name: str = "") -> bool:
    """Whether it only holds a secret's place, as in `password="{password}"` or POSTGRES_PASSWORD=postgres."""
    lowered = value.lower()
    if lowered in _STAND_INS or lowered == name.lower() or lowered in _words(name):
        return True
    return "<secret>" in value or is_placeholder(value) or _TEMPLATE.fullmatch(value) is not None


def _words(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name)]


@lru_cache(maxsize=4096)
def _meaning_of(name: str) -> tuple[str, bool] | None:
    """The kind of secret, and whether the name alone proves it. `password_file` is a file."""
    words = _words(name)
    if len(words) > 1 and words[-1] in ("value", "string", "str", "bytes", "hex", "b", "base", "prod", "dev"):
        words.pop()
    if not words or name in ("PWD", "OLDPWD"):
        return None
    last, owner = words[-1], words[-2] if len(words) > 1 else ""
    if _PASSWORD.fullmatch(last) or (last == "pass" and owner in _OWNS_A_PASS):
        return "password", True
    if last in ("secret", "secrets"):
        return "secret", True
    for kind in ("token", "key"):
        if last.removesuffix("s").endswith(kind):
            owner = last.removesuffix("s").removesuffix(kind) or owner
            if owner in _OF_A_VOCABULARY or owner in _OF_A_LOOKUP or words == ["tokens"]:
                return None
            return kind, owner in _OWNS_A_CREDENTIAL
    if last == "pat" and owner not in ("github", "gitlab", "azure", "devops"):  # a pattern
        return None
    if last in ("auth", "authorization", "credential", "credentials", "cookie", "pat", "jwt", "pass"):
        return "credential", False
    return None


def _is_a_path(value: str) -> bool:
    return value.startswith(("~/", "./", "../")) or (value.startswith("/") and os.path.exists(value))


def _mixes_letters_and_digits(text: str) -> bool:
    return any(map(str.isdigit, text)) and any(map(str.isalpha, text))


def _looks_random(value: str) -> bool:
    if not re.fullmatch(r"[A-Za-z0-9+/_-]{20,}=*", value):
        return False
    return any(map(_mixes_letters_and_digits, re.findall(r"[A-Za-z0-9]{16,}", value)))


def _looks_like_a_token(value: str) -> bool:
    if not value.isascii() or re.search(r"\s|://", value):
        return False
    if _mixes_letters_and_digits(value):
        return len(value) >= _SHORTEST_CODE
    is_a_word = re.fullmatch(r"#*[A-Z]?[a-z]+", value) is not None
    return len(value) >= _SHORTEST_PHRASE and not is_a_word
