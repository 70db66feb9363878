"""What a command line runs, and what it asks another program to run."""

import os
import re
from collections.abc import Sequence
from itertools import pairwise

from msgspec import Struct

_PYTHON = re.compile(r"(python|pypy)[\d.]*t?")
_SHELLS = {"sh", "bash", "dash", "zsh", "ksh"}
_OPTIONS_WITH_A_VALUE = {"-X", "-W", "-o"}

# These have a daemon or another machine run a command.
_LAUNCHERS = {"srun", "sbatch", "qsub", "qrsh", "bsub", "jsrun", "aprun", "ssh", "systemd-run"}
# So do these, when they are given one of the verbs.
_LAUNCHERS_WITH_VERBS = {
    "docker",
    "docker-compose",
    "podman",
    "nerdctl",
    "kubectl",
    "oc",
    "lxc",
    "incus",
    "flux",
}
_LAUNCHING_VERBS = {"run", "exec", "start", "attach", "up", "rsh", "submit", "batch"}
# With one of these, ssh is a tunnel or carries files.
_NO_REMOTE_JOB = re.compile(r"-[46ACfgnqTv]*[NW]\w*|--server|sftp|git-(upload|receive)-pack")


class Command(Struct, frozen=True):
    """It may hold secrets, so nothing of it but `name` is ever stored."""

    program: str  # the script, module or text that an interpreter runs, or else the executable
    name: str  # the same, but never a program's text
    is_python: bool
    arguments: tuple[str, ...]  # the program's own

    @classmethod
    def of(cls, words: Sequence[str]) -> "Command":
        executable = os.path.basename(words[0])
        is_python = bool(_PYTHON.fullmatch(executable))
        if is_python or executable in _SHELLS:
            for index, (before, word) in enumerate(pairwise(words)):
                arguments = tuple(words[index + 2 :])
                if word == "-" or (before.startswith("-") and before.endswith("c")):
                    return cls(word, executable, is_python, arguments)
                if not word.startswith("-") and before not in _OPTIONS_WITH_A_VALUE:
                    script = os.path.basename(word)
                    return cls(script, script, is_python, arguments)
        return cls(executable, executable, is_python, tuple(words[1:]))

    @property
    def is_a_known_launcher(self) -> bool:
        if self.name == "ssh":
            return not any(map(_NO_REMOTE_JOB.fullmatch, self._words))
        if self.name in _LAUNCHERS_WITH_VERBS:
            return not _LAUNCHING_VERBS.isdisjoint(self.arguments)
        return self.name in _LAUNCHERS

    @property
    def names_a_script(self) -> bool:
        return any(word.endswith(".py") for word in self._words)

    @property
    def names_a_python_command(self) -> bool:
        """Whether its arguments hold an interpreter, and something for that to run."""
        has_a_program = self.names_a_script or not self._words.isdisjoint(("-m", "-c"))
        return has_a_program and any(map(_PYTHON.fullmatch, self._words))

    @property
    def names_a_job(self) -> bool:
        return self.names_a_script or self.names_a_python_command

    def asks_for(self, other: "Command") -> bool:
        """Whether its arguments name what the other runs."""
        return other.program in self.arguments or other.program in self._words

    @property
    def _words(self) -> set[str]:
        """Of its arguments, without folders. A command may be passed as one argument, as it is to ssh."""
        return {os.path.basename(word.strip("'\";")) for text in self.arguments for word in text.split()}
