"""Saves a new figure on each step. It has labels and no axes, which would only make it slower."""

import io
from typing import Iterator

from matplotlib.figure import Figure

LABELS = "\n".join("0123456789abcdef")


def reported() -> Iterator[None]:
    while True:
        figure = Figure(figsize=(0.2, 3), dpi=50)
        figure.text(0, 0, LABELS)
        image = io.BytesIO()
        figure.savefig(image, format="png")
        assert image.tell()
        yield
