"""Draws captions with a FreeType font, as a generator of synthetic OCR data does."""

from typing import Iterator

from PIL import Image, ImageDraw, ImageFont

CAPTION = "leak 0123"


def reported() -> Iterator[None]:
    font = ImageFont.load_default(size=20)  # a FreeType font, which Pillow carries from 10.1
    while True:
        image = Image.new("RGB", (128, 32), "white")
        ImageDraw.Draw(image).text((0, 0), CAPTION, fill="black", font=font)
        yield


def render_once() -> Iterator[None]:
    mask = Image.new("L", (128, 32))
    ImageDraw.Draw(mask).text((0, 0), CAPTION, fill=255, font=ImageFont.load_default(size=20))
    while True:
        image = Image.new("RGB", (128, 32), "white")
        image.paste("black", mask=mask)
        yield
