"""The releases of a library that is on no index: the tags of its git repository."""

from packaging.version import InvalidVersion, Version

from leakbench.stacks import checkout

_TIMEOUT_S = 60


def tags_of(repository: str) -> dict[Version, str]:
    """Returns the tags that are versions, such as 1.2 and v1.2."""
    listed = checkout.git("ls-remote", "--tags", "--refs", "--", repository, timeout_s=_TIMEOUT_S)
    tags: dict[Version, str] = {}
    for tag in (line.partition("refs/tags/")[2] for line in listed.splitlines()):
        try:
            tags.setdefault(Version(tag), tag)
        except InvalidVersion:
            continue
    return tags


def release_of(tag: str) -> str:
    """As the project writes it: 25.04 is not shortened to 25.4."""
    return tag.lstrip("vV")
