"""What a command line runs, and what it asks another program to run."""

import os
import re
from collections.abc import Sequence

from msgspec import Struct

_PYTHON = re.compile(r"(python|pypy)[\d.]*t?")
_SHELLS = {"sh", "bash", "dash", "zsh", "ksh"}
_OPTIONS_WITH_A_VALUE = {"-X", "-W", "-o"}
_CONTAINER_VERBS = {"run", "exec", "start", "attach", "up"}
# Clients that have a daemon or another machine run a command, with the verbs that do so if they have verbs.
_LAUNCHERS: dict[str, set[str]] = {
    **{
        name: set()
        for name in ("srun", "sbatch", "qsub", "qrsh", "bsub", "jsrun", "aprun", "ssh", "systemd-run")
    },
    **dict.fromkeys(("docker", "docker-compose", "podman", "nerdctl"), _CONTAINER_VERBS),
    **dict.fromkeys(("kubectl", "oc"), {"exec", "run", "attach", "rsh"}),
    **dict.fromkeys(("lxc", "incus"), {"exec"}),
    "flux": {"run", "submit", "batch"},
}
# With these, ssh is a tunnel or carries files.
_NO_REMOTE_JOB = re.compile(r"-[46ACfgnqTv]*[NW]\w*|--server|sftp|git-(upload|receive)-pack")


class Command(Struct, frozen=True):
    """It may hold secrets, so nothing of it but `name` is ever stored."""

    program: str  # the script, module or text that an interpreter runs, or else the executable
    name: str  # the same, but never a program's text
    is_python: bool
    arguments: tuple[str, ...]  # the program's own
    words: tuple[str, ...]  # all of them, without the executable's folder

    @classmethod
    def of(cls, words: Sequence[str]) -> "Command":
        executable = os.path.basename(words[0])
        is_python = bool(_PYTHON.fullmatch(executable))
        program, name, rest = executable, executable, words[1:]
        if is_python or executable in _SHELLS:
            for index, word in enumerate(words[1:], start=1):
                before = words[index - 1]
                if not word.startswith("-") and before not in _OPTIONS_WITH_A_VALUE:
                    is_text = before.startswith("-") and before.endswith("c")
                    program = word if is_text else os.path.basename(word)
                    name, rest = executable if is_text else program, words[index + 1 :]
                    break
        return cls(program, name, is_python, tuple(rest), (executable, *words[1:]))

    @property
    def is_a_known_launcher(self) -> bool:
        verbs = _LAUNCHERS.get(self.name)
        if verbs is None or (self.name == "ssh" and any(map(_NO_REMOTE_JOB.fullmatch, self._named))):
            return False
        return not verbs or not verbs.isdisjoint(self.arguments)

    @property
    def names_python(self) -> bool:
        return any(map(_PYTHON.fullmatch, self._named))

    @property
    def names_a_script(self) -> bool:
        return any(word.endswith((".py", ".sh")) for word in self._named)

    def asks_for(self, other: "Command") -> bool:
        """Whether its arguments name what the other runs."""
        return other.program in self.arguments or other.program in self._named

    def ends_with(self, other: "Command") -> bool:
        """Whether its last arguments are the other's whole command line."""
        tail = self.arguments[-len(other.words) :]
        return len(tail) > 1 and (os.path.basename(tail[0]), *tail[1:]) == other.words

    @property
    def _named(self) -> set[str]:
        """A command may be passed as one argument, as it is to ssh."""
        return {os.path.basename(word.strip("'\";")) for text in self.arguments for word in text.split()}
