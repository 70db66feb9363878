"""A standard stream that masks whatever is printed to it, by leakbench or by a library."""

import io

from leakbench.masking.text import mask


class MaskedStream(io.TextIOWrapper):
    def write(self, text: str) -> int:
        # Click finds out whether a stream takes bytes by writing some, and expects the usual TypeError.
        super().write(mask(text) if isinstance(text, str) and text.strip() else text)
        return len(text)
