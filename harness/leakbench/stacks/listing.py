"""Reads a project's files from the user's indexes, which may be servers or folders."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from html import escape
from typing import Any
from urllib.parse import urlsplit

import requests
from packaging.utils import canonicalize_name
from pypi_simple import (
    DistributionPackage,
    Link,
    NoSuchProjectError,
    ProjectPage,
    PyPISimple,
    UnsupportedContentTypeError,
)
from requests.adapters import HTTPAdapter, Retry
from urllib3 import disable_warnings
from urllib3.exceptions import InsecureRequestWarning

from leakbench.catalog.names import local_path
from leakbench.errors import MachineError
from leakbench.stacks.indexes import (
    Indexes,
    certificate_bundle,
    ignored_statuses,
    login_for,
    trusted_hosts,
    user_indexes,
)

_TIMEOUT_S = 60
_REFUSALS = (401, 403)  # some indexes also answer so for a project that they lack
_RETRY = Retry(
    total=4,
    connect=1,
    other=0,
    backoff_factor=0.25,
    status_forcelist=(429, 500, 502, 503, 504),
    raise_on_status=False,
    respect_retry_after_header=False,  # it may ask for hours
)


def files_of(package: str) -> list[DistributionPackage]:
    return [file for files in _by_index(package) for file in files]


def scattered_wheels(releases: Iterable[tuple[str, str]]) -> list[str]:
    """HTML links to the wheels of each release whose files differ from one index to another."""

    def links(release: tuple[str, str]) -> list[str]:
        with suppress(MachineError):  # uv may hold credentials that only it can use
            found = [
                {file.filename: file for file in files if file.version == release[1] and not file.is_yanked}
                for files in _by_index(release[0])
            ]
            if len({frozenset(files) for files in found if files}) > 1:
                wheels = {
                    name: file for files in found for name, file in files.items() if name[-4:] == ".whl"
                }
                return [f'<a href="{escape(file.url)}">{escape(name)}</a>' for name, file in wheels.items()]
        return []

    with ThreadPoolExecutor(8) as pool:
        return [link for found in pool.map(links, releases) for link in found]


def fetch(url: str) -> requests.Response:
    response = _Session().get(url, timeout=_TIMEOUT_S, stream=True)
    response.raise_for_status()
    return response


class _Session(requests.Session):
    def __init__(self) -> None:
        super().__init__()
        self.verify = certificate_bundle() or True
        for scheme in ("http://", "https://"):
            self.mount(scheme, HTTPAdapter(max_retries=_RETRY))

    def prepare_request(self, request: requests.Request) -> requests.PreparedRequest:
        request.auth = request.auth or login_for(request.url)
        return super().prepare_request(request)

    def send(self, request: requests.PreparedRequest, **options: Any) -> requests.Response:
        """Here, because a redirect may leave a trusted host, and REQUESTS_CA_BUNDLE overrules `verify`."""
        parts = urlsplit(request.url or "")
        options["verify"] = options.get("verify") or self.verify
        if {parts.hostname, f"{parts.hostname}:{parts.port or 443}"} & set(trusted_hosts()):
            disable_warnings(InsecureRequestWarning)
            options["verify"] = False
        return super().send(request, **options)


def _by_index(package: str) -> list[list[DistributionPackage]]:
    name, indexes = canonicalize_name(package), user_indexes()
    places = [(url, _in_index) for url in indexes.urls] + [(url, _in_flat_list) for url in indexes.find_links]
    found: list[list[DistributionPackage]] = []
    failure = None
    for url, read in places:
        if read is _in_index and indexes.first_wins and any(found):
            continue
        try:
            found.append([file for file in read(url, name) if canonicalize_name(file.project or "") == name])
        except (OSError, ValueError, UnsupportedContentTypeError) as error:
            answer = getattr(getattr(error, "response", None), "status_code", type(error).__name__)
            failure = _cannot_list(package, url, answer)
            if not _may_go_on(indexes, url, answer):
                raise failure from None
    if failure and not any(found):
        raise failure
    return found


def _may_go_on(indexes: Indexes, url: str, answer: int | str) -> bool:
    """Whether to ask the other indexes, after this one has failed."""
    if indexes.first_wins:  # a later index may have a stranger's package of the same name
        return answer in ignored_statuses(url)
    # pip passes over any index. The main one's releases would be missed, though, unless it only refuses.
    return url in indexes.extra or answer in _REFUSALS


def _cannot_list(package: str, url: str, answer: int | str) -> MachineError:
    """Neither the URL nor the error is shown whole, since either may hold a password."""
    place = urlsplit(url).hostname or url
    if answer in _REFUSALS:
        remedy = "Put the index's credentials in its URL, in ~/.netrc or in uv's variables."
    else:
        remedy = "Check the network and your index settings."
    return MachineError(f"Cannot list {package} on {place} ({answer}). {remedy}")


def _in_index(url: str, name: str) -> list[DistributionPackage]:
    if url.startswith("file:"):
        page = local_path(url) / name / "index.html"
        return _in_flat_list(page.as_uri(), name) if page.is_file() else []
    try:
        with PyPISimple(url, session=_Session()) as client:
            return client.get_project_page(name, timeout=_TIMEOUT_S).packages
    except NoSuchProjectError:
        return []


def _in_flat_list(url: str, name: str) -> list[DistributionPackage]:
    if not url.startswith("file:"):
        return ProjectPage.from_html(name, fetch(url).content, url).packages
    path = local_path(url)
    if path.is_dir():
        links = (Link(file.name, file.as_uri(), {}) for file in path.iterdir())
        return [DistributionPackage.from_link(link, name) for link in links]
    return ProjectPage.from_html(name, path.read_bytes(), url).packages
