"""Reads a project's files from the user's indexes, which may be servers or folders."""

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

from leakbench.errors import MachineError
from leakbench.stacks.indexes import certificate_bundle, local_path, user_indexes

_TIMEOUT_S = 60


def files_of(package: str) -> list[DistributionPackage]:
    name, indexes = canonicalize_name(package), user_indexes()
    files: list[DistributionPackage] = []
    with requests.Session() as session:
        session.verify = certificate_bundle() or True
        try:
            for url in indexes.urls:
                if not (files and indexes.first_wins):
                    files += _in_index(url, name, session)
            for url in indexes.find_links:
                files += _in_flat_list(url, name, session)
        except (OSError, ValueError, UnsupportedContentTypeError) as error:
            # Neither the URL nor the error is shown whole: either may hold a password.
            place = urlsplit(url).hostname or url
            answer = getattr(getattr(error, "response", None), "status_code", type(error).__name__)
            raise MachineError(
                f"Cannot list {package} on {place} ({answer}). Check the network and your index settings."
            ) from None
    return [file for file in files if canonicalize_name(file.project or "") == name]


def _in_index(url: str, name: str, session: requests.Session) -> list[DistributionPackage]:
    if url.startswith("file:"):
        page = local_path(url) / name / "index.html"
        return _in_flat_list(page.as_uri(), name, session) if page.is_file() else []
    try:
        return PyPISimple(url, session=session).get_project_page(name, timeout=_TIMEOUT_S).packages
    except NoSuchProjectError:
        return []


def _in_flat_list(url: str, name: str, session: requests.Session) -> list[DistributionPackage]:
    if not url.startswith("file:"):
        response = session.get(url, timeout=_TIMEOUT_S)
        response.raise_for_status()
        return ProjectPage.from_html(name, response.content, url).packages
    path = local_path(url)
    if path.is_dir():
        links = (Link(file.name, file.as_uri(), {}) for file in path.iterdir())
        return [DistributionPackage.from_link(link, name) for link in links]
    return ProjectPage.from_html(name, path.read_bytes(), url).packages
