"""The user's package indexes: uv's settings if they name any, otherwise pip's."""

import configparser
import json
import os
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import msgspec
from msgspec import Struct
from platformdirs import site_config_dir, user_config_path

from leakbench.catalog.names import local_path
from leakbench.errors import UsageError

PYPI = "https://pypi.org/simple"
_PYTORCH_HOST = "download.pytorch.org"  # it answers 403 for a project that it lacks
# Where packages are, and how to reach them. The caller's other preferences would change what a stack holds.
_UV_KEYS = (
    *("index", "index-url", "extra-index-url", "find-links", "no-index", "index-strategy", "offline"),
    *("keyring-provider", "allow-insecure-host", "native-tls", "system-certs", "tls-ca-store"),
    *("http-proxy", "https-proxy", "no-proxy"),
)
_UV_INDEX_KEYS = ("name", "url", "default", "explicit", "format", "authenticate", "ignore-error-codes")
_UV_VARIABLES = (
    *("UV_INDEX", "UV_DEFAULT_INDEX", "UV_EXTRA_INDEX_URL", "UV_FIND_LINKS", "UV_OFFLINE", "UV_HTTP_"),
    *("UV_KEYRING_", "UV_CREDENTIALS_", "UV_INSECURE_HOST", "UV_NATIVE_TLS", "UV_SYSTEM_CERTS"),
    *("UV_TLS_", "UV_CONCURRENT_"),
)
_INDEX_VARIABLES = (
    *(
        "UV_INDEX",
        "UV_DEFAULT_INDEX",
        "UV_INDEX_URL",
        "UV_EXTRA_INDEX_URL",
        "UV_FIND_LINKS",
        "UV_CONFIG_FILE",
    ),
    *("PIP_EXTRA_INDEX_URL", "PIP_FIND_LINKS", "PIP_NO_INDEX"),
)


class Indexes(Struct, frozen=True, kw_only=True):
    default: str | None = None
    extra: tuple[str, ...] = ()
    find_links: tuple[str, ...] = ()
    no_index: bool = False
    first_wins: bool = False  # uv stops at the first index that has a project; pip merges them

    @property
    def urls(self) -> tuple[str, ...]:
        return () if self.no_index else (*self.extra, self.default or PYPI)

    @property
    def are_merged(self) -> bool:
        return not self.first_wins and len(self.urls) > 1


def user_indexes() -> Indexes:
    return _uv_indexes() or _pip_indexes()


def keep_main_index_only() -> None:
    """Makes this process and the installers that it starts skip extra indexes and folders of wheels."""
    kept = {
        "PIP_INDEX_URL": user_indexes().default,
        "SSL_CERT_FILE": certificate_bundle(),
        "UV_INSECURE_HOST": " ".join(trusted_hosts()),
    }
    for name in _INDEX_VARIABLES:
        os.environ.pop(name, None)
    os.environ.update({"PIP_CONFIG_FILE": os.devnull, "UV_NO_CONFIG": "1"})
    os.environ.update({name: value for name, value in kept.items() if value})


def login_for(url: str) -> tuple[str, str] | None:
    """The user and password that uv's variables give for the named index on that server."""
    for name, index_url in _named_indexes().items():
        if urlsplit(index_url)[:2] != urlsplit(url)[:2]:
            continue
        prefix = "UV_INDEX_" + re.sub(r"[^A-Z0-9]", "_", name.upper())
        user, password = os.environ.get(f"{prefix}_USERNAME", ""), os.environ.get(f"{prefix}_PASSWORD", "")
        if user or password:
            return user, password
    return None


def ignored_statuses(url: str) -> list[int]:
    """The answers of that index, beside 404, after which uv goes on to the next."""
    for index in _uv_settings().get("index", []):
        if index.get("url") == url and "ignore-error-codes" in index:
            return list(index["ignore-error-codes"])
    return [403] if urlsplit(url).hostname == _PYTORCH_HOST else []


def _named_indexes() -> dict[str, str]:
    urls = {
        index["name"]: index.get("url", "") for index in _uv_settings().get("index", []) if "name" in index
    }
    for variable in ("UV_INDEX", "UV_DEFAULT_INDEX"):
        for text in os.environ.get(variable, "").split():
            name, equals, url = text.partition("=")
            if equals and "/" not in name:
                urls[name] = url
    return urls


def certificate_bundle() -> str | None:
    return os.environ.get("SSL_CERT_FILE") or _pip_settings().get("cert")


def trusted_hosts() -> list[str]:
    """Returns the hosts whose certificates are not checked, as HOST or HOST:PORT."""
    hosts = os.environ.get("UV_INSECURE_HOST", "").split() + _uv_settings().get("allow-insecure-host", [])
    hosts += [] if _uv_indexes() else _pip_settings().get("trusted-host", "").split()
    return [host.rpartition("://")[2].rstrip("/") for host in hosts]


def uv_config() -> list[str]:
    """The lines of a uv.toml that has only the user's index settings."""

    def toml(value: object) -> str:
        if isinstance(value, dict):
            return f"{{{', '.join(f'{key} = {toml(value[key])}' for key in _UV_INDEX_KEYS if key in value)}}}"
        if isinstance(value, list):
            return f"[{', '.join(map(toml, value))}]"
        return json.dumps(value, ensure_ascii=False)

    return [f"{key} = {toml(value)}" for key, value in _uv_settings().items() if key in _UV_KEYS]


def uv_environment(caller: Mapping[str, str], more_links: str | None) -> dict[str, str]:
    """Returns the environment for uv, with pip's index settings translated into uv's variables.

    Variables are used because arguments are logged, and an index's URL may contain a password.
    """
    kept = {key: value for key, value in caller.items() if key[:3] != "UV_" or key.startswith(_UV_VARIABLES)}
    env = {
        "SSL_CERT_FILE": certificate_bundle(),
        "UV_INSECURE_HOST": " ".join(trusted_hosts()),
        "UV_FIND_LINKS": ",".join(filter(None, [*user_indexes().find_links, more_links])),
    }
    if _uv_indexes() is None:  # uv reads its own
        pip = _pip_indexes()
        env |= {
            # No variable says "no index", but a folder without projects comes to the same.
            "UV_DEFAULT_INDEX": Path(__file__).parent.as_uri() if pip.no_index else pip.default,
            "UV_INDEX": "" if pip.no_index else " ".join(pip.extra),
            "UV_INDEX_STRATEGY": os.environ.get("UV_INDEX_STRATEGY", "unsafe-best-match"),
        }
    return kept | {name: value for name, value in env.items() if value}


def _pip_indexes() -> Indexes:
    settings = _pip_settings()

    def places(key: str) -> tuple[str, ...]:
        urls = map(_url, settings.get(key, "").split())
        return tuple(url for url in urls if not url.startswith("file:") or local_path(url).exists())

    return Indexes(
        default=_url(settings["index-url"]) if settings.get("index-url") else None,
        extra=places("extra-index-url"),  # pip passes over a folder that is missing, and uv would stop
        find_links=places("find-links"),
        no_index=settings.get("no-index", "").lower() in ("1", "true", "yes", "on"),
    )


def _pip_settings() -> dict[str, str]:
    """Reads pip's settings in its order of precedence. pip may not be installed, so it cannot be asked."""
    chosen = os.environ.get("PIP_CONFIG_FILE", "")
    system = [Path(folder, "pip.conf") for folder in site_config_dir("pip", multipath=True).split(os.pathsep)]
    user = (
        []
        if os.path.exists(chosen)
        else [Path.home() / ".pip/pip.conf", user_config_path("pip") / "pip.conf"]
    )
    files = [*system, Path("/etc/pip.conf"), *user, Path(sys.prefix, "pip.conf"), Path(chosen)]
    parser = configparser.RawConfigParser()
    try:
        parser.read([] if chosen == os.devnull else files)
    except (configparser.Error, UnicodeDecodeError) as error:
        raise UsageError(f"pip's settings cannot be read: {error}. Correct the file.") from None
    pairs = [
        pair for section in ("global", "install") if section in parser for pair in parser[section].items()
    ]
    pairs += [(name[4:], value) for name, value in os.environ.items() if name.startswith("PIP_") and value]
    return {name.lower().replace("_", "-"): value for name, value in pairs}


def _uv_indexes() -> Indexes | None:
    env, settings = os.environ, _uv_settings()
    listed = [index for index in settings.get("index", []) if not index.get("explicit")]
    flat = [index for index in listed if index.get("format") == "flat"]
    defaults = [
        env.get("UV_DEFAULT_INDEX"),
        env.get("UV_INDEX_URL"),
        *(index.get("url") for index in listed if index.get("default")),
        settings.get("index-url"),
    ]
    extra = [
        *env.get("UV_INDEX", "").split(),
        *env.get("UV_EXTRA_INDEX_URL", "").split(),
        *(index.get("url") for index in listed if not index.get("default") and index not in flat),
        *settings.get("extra-index-url", []),
    ]
    links = [*env.get("UV_FIND_LINKS", "").split(","), *settings.get("find-links", [])]
    links += [index.get("url") for index in flat]
    if not any([*defaults, *extra, *links, settings.get("no-index")]):
        return None
    return Indexes(
        default=next((_url(url) for url in defaults if url), None),
        extra=tuple(_url(url) for url in extra if url),
        find_links=tuple(_url(url) for url in links if url),
        no_index=bool(settings.get("no-index")),
        first_wins=env.get("UV_INDEX_STRATEGY", settings.get("index-strategy", "first-index"))
        == "first-index",
    )


def _uv_settings() -> dict[str, Any]:
    files = [
        Path("/etc/uv/uv.toml"),
        Path(site_config_dir("uv"), "uv.toml"),
        user_config_path("uv") / "uv.toml",
    ]
    if os.environ.get("UV_CONFIG_FILE"):
        files = [Path(os.environ["UV_CONFIG_FILE"])]
    elif os.environ.get("UV_NO_CONFIG"):
        files = []
    settings: dict[str, Any] = {}
    for file in filter(Path.is_file, files):
        try:
            table = msgspec.toml.decode(file.read_bytes())
        except (msgspec.DecodeError, OSError) as error:
            raise UsageError(f"{file} cannot be read: {error}. Correct it.") from None
        for name, value in (table | table.get("pip", {})).items():
            if name in ("index", "index-url", "extra-index-url", "find-links"):
                value = _located(value, file.parent)
            settings[name] = value + settings.get(name, []) if isinstance(value, list) else value
    return settings


def _located(value: Any, folder: Path) -> Any:
    """A path in a file starts from that file's folder."""
    if isinstance(value, list):
        return [_located(item, folder) for item in value]
    if isinstance(value, dict):
        return value | {"url": _located(value.get("url", ""), folder)}
    return value if "://" in value else (folder / Path(value).expanduser()).absolute().as_uri()


def _url(text: str) -> str:
    """Either tool takes a folder in place of a URL, and uv takes `name=URL`."""
    name, equals, rest = text.partition("=")
    text = rest if equals and "/" not in name else text
    return text if "://" in text else Path(text).expanduser().absolute().as_uri()
