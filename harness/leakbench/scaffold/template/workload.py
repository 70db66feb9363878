"""One function for each variant in case.toml.

Set-up comes before the loop, and each `yield` ends one step. The function runs in an empty temporary
folder, so it makes its own data.
"""

from collections.abc import Iterator

from PIL import Image


def write_image() -> str:
    Image.new("RGB", (64, 64)).save("sample.png")
    return "sample.png"


def reported() -> Iterator[None]:
    """Replace this with the loop that grows."""
    path = write_image()
    while True:
        with Image.open(path) as image:
            image.resize((32, 32))
        yield


def open_once() -> Iterator[None]:
    """Replace this with the same work, done in a way that does not grow."""
    with Image.open(write_image()) as image:
        while True:
            image.resize((32, 32))
            yield
