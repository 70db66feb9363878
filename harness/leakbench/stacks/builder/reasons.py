"""Boils an installer's output down to a sentence with a remedy. The log keeps the rest."""

import re
import textwrap

from leakbench.errors import MachineError
from leakbench.stacks.builder.fallbacks import compiler_message
from leakbench.stacks.model import StackError

_OF_THE_MACHINE = {
    r"No space left on device|Disk quota exceeded": (
        "the disk is full. Free some space, run `leakbench cache --clear`, or set LEAKBENCH_CACHE."
    ),
    r"invalid peer certificate|certificate verify failed": (
        "the package index's certificate is not trusted. Set SSL_CERT_FILE to your network's bundle."
    ),
    r"error sending request|Request failed after|connect error|connectivity is disabled|network was disabled"
    r"|network timeout|operation timed out|HTTP status server error|Too Many Requests": (
        "the package index cannot be reached. Check the network, or use an existing interpreter with "
        "--python PATH."
    ),
}
# A {} takes what the pattern matched.
_OF_THE_PACKAGES = {
    r"Failed to build `your code`": "the local code does not build. The log has the output of its build.",
    r"Failed to (?:download and )?build `([^`]+)`": (
        "{} does not build from source. Try another release, or another Python."
    ),
    r"there (?:is no version|are no versions) of ([^\s,]+)": "the index has no {}. Check the version.",
    r"(\S+) was not found in the (?:package registry|provided)": "the index has no {}. Check the name.",
    r"No candidates were found for (.+?)\.(?: |$)": "conda-forge has no {}. Check the name and the version.",
}


def explain(output: str) -> StackError | MachineError:
    text = " ".join(re.sub(r"[\u2500-\u25ff\u00d7]", " ", output).split())  # without the drawn trees
    for pattern, reason in _OF_THE_MACHINE.items():
        if re.search(pattern, text):
            return MachineError(reason)
    if "Failed to build `your code`" in text and (message := compiler_message(output)):
        return StackError(f"the local code does not build. The compiler said: {message.rstrip('.')}.")
    for pattern, reason in _OF_THE_PACKAGES.items():
        if found := re.search(pattern, text):
            return StackError(reason.format(*found.groups()))
    start = re.search(r"Because ", text) or re.search(r"error: |Cannot solve", text)
    gist = textwrap.shorten(text[start.start() if start else 0 :], 400, placeholder=" [...]")
    return StackError(gist.removesuffix(".") + ".")
