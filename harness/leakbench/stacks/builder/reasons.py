"""Boils an installer's output down to a sentence with a remedy. The log keeps the rest."""

import re
import textwrap

_KNOWN = {
    r"No space left on device|Disk quota exceeded": (
        "the disk is full. Free some space, run `leakbench cache --clear`, or set LEAKBENCH_CACHE."
    ),
    r"invalid peer certificate|certificate verify failed": (
        "the package index's certificate is not trusted. Set SSL_CERT_FILE to your network's bundle."
    ),
    r"error sending request|dns error|tcp connect error|connectivity is disabled|operation timed out": (
        "the package index cannot be reached. Check the network, or use --python PATH."
    ),
    r"has no publish time": (
        "your package index gives no upload dates, so it cannot be frozen by date. "
        "Use an index that does, or remove `frozen` from the case."
    ),
}


def explain(output: str) -> str:
    text = " ".join(re.sub(r"[\u2500-\u25ff\u00d7]", " ", output).split())  # without the drawn trees
    for pattern, reason in _KNOWN.items():
        if re.search(pattern, text):
            return reason
    if failed := re.search(r"Failed to (?:download and )?build `([^`]+)`", text):
        return f"{failed[1]} does not build from source. Try another release, or another Python."
    if missing := re.search(
        r"there is no version of (\S+)|No candidates were found for (.+?)\.(?: |$)", text
    ):
        return f"the index has no {missing[1] or missing[2]} that fits. Check the name and the version."
    if unknown := re.search(
        r"(\S+) was not found in the (?:package registry|provided package locations)", text
    ):
        return f"the index has no package {unknown[1]}. Check the name."
    start = re.search(r"Because |error: |Cannot solve", text)
    return textwrap.shorten(text[start.start() if start else 0 :], 400, placeholder=" [...]").removesuffix(".") + "."
