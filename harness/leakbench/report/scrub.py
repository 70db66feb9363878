"""Takes the user, the host, the home folder and the environment's secrets out of text that will be public."""

import getpass
import os
import re
import socket
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

_SECRET_NAME = re.compile(
    r"TOKEN|SECRET|PASSW|PASSPHRASE|CREDENTIAL|PRIVATE|COOKIE|(^|_)(\w*KEYS?|PASS|PAT|AUTH|DSN)(_|$)|_PWD$",
    re.I,
)
_SHORTEST_SECRET = 6  # "1" or "true" is a switch, and would match everywhere
_URL_CREDENTIALS = re.compile(r"(?<=://)[^/\s@]+(?=@)")
_URL_PASSWORD = re.compile(r"://[^/\s:@]*:([^/\s@]+)@")
# These say nothing about a person, and are ordinary words in code: `root=`, `user_id`, "Ubuntu 22.04".
_ANONYMOUS = {
    "root",
    "user",
    "runner",
    "ubuntu",
    "admin",
    "test",
    "app",
    "worker",
    "nobody",
    "localhost",
    "vm",
}


class Scrubber:
    def __init__(self, folders: Mapping[Path, str] | None = None) -> None:
        """`folders` are further paths to hide, each with what stands in for it."""
        paths = {Path.home(): "~", Path.home().resolve(): "~", **(folders or {})}
        rules = {re.escape(secret): "<secret>" for secret in _secrets(os.environ)}
        rules |= {
            rf"(?<![\w.]){re.escape(str(path))}(?![\w-])": stand_in
            for path, stand_in in paths.items()
            if path.name
        }
        host = socket.gethostname()
        for name, stand_in in {host: "<host>", host.partition(".")[0]: "<host>", _user(): "<user>"}.items():
            if name and name.lower() not in _ANONYMOUS:
                rules[rf"(?<![A-Za-z0-9]){re.escape(name)}(?![A-Za-z0-9])"] = stand_in
        # In one pass, so that a stand-in is never itself replaced, and longest first.
        ordered = sorted(rules, key=len, reverse=True)
        self._pattern = re.compile("|".join(f"({pattern})" for pattern in ordered) or "(?!)")
        self._stand_ins = [rules[pattern] for pattern in ordered]

    def __call__(self, text: str) -> str:
        text = _URL_CREDENTIALS.sub("<secret>", text)
        return self._pattern.sub(lambda match: self._stand_ins[(match.lastindex or 1) - 1], text)


def _secrets(env: Mapping[str, str]) -> set[str]:
    values = {value for name, value in env.items() if _SECRET_NAME.search(name)}
    values |= {password for value in env.values() for password in _URL_PASSWORD.findall(value)}
    return {value for value in values if len(value) >= _SHORTEST_SECRET}


def _user() -> str:
    with suppress(KeyError, OSError):  # a container may run under an id that has no name
        return getpass.getuser()
    return ""
