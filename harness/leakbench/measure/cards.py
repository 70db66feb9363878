"""Which GPUs (cards) the processes of a job use, and when the first of them will be full."""

from collections.abc import Collection, Mapping, Sequence

import psutil
from msgspec import Struct

from leakbench.measure import nvml
from leakbench.measure.nvml import Card
from leakbench.measure.tree import Tree
from leakbench.model.pools import Place, gpu_live_bytes, taken_bytes, uses_gpu
from leakbench.model.series import Reading


class _Use(Struct, frozen=True):
    cards: tuple[Card, ...]
    certain: bool  # if False, these are only the cards that it can see
    chosen: bool = False  # its CUDA_VISIBLE_DEVICES lists them


class JobCards:
    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._names: set[str] = set()
        self._uses: dict[str, _Use] = {}  # by process, at the last look that found any
        self._spare_bytes: dict[str, int] = {}  # by process: what its pools have taken and not yet used
        self._looks = 0
        # By process and card: the most that it has had there, and the look at which it got that much.
        self._highs: dict[tuple[str, str], tuple[int, int]] = {}

    @property
    def name(self) -> str | None:
        """The names of all the cards that the job has been seen to use."""
        return ", ".join(sorted(self._names)) or None

    def look(self, seen: Mapping[str, Reading]) -> None:
        cards = nvml.cards()
        pids = {name: pid for name in seen if cards and (pid := self._tree.pid_of(name))}
        uses = {name: use for name, pid in pids.items() if (use := self._listed(name, pid, cards))}
        if not uses:  # in a container, NVML gives the host's pids
            uses = {name: _visible_to(pid, cards) for name, pid in pids.items() if uses_gpu(seen[name])}
        for use in uses.values():
            names = {card.name for card in use.cards}
            self._names |= names if use.certain or len(names) == 1 else set()
        self._uses = uses or self._uses  # a job that is ending has given its cards back
        self._spare_bytes |= {name: _spare_bytes(seen[name]) for name in uses if uses_gpu(seen[name])}
        self._looks += 1

    def seconds_until_full(self, processes: Collection[str], bytes_per_second: float) -> float | None:
        """For the first card to fill, if these processes share the growth evenly. None if that is unknown."""
        uses = {name: self._uses[name] for name in processes if name in self._uses}
        rates: dict[str, float] = {}
        free: dict[str, float] = {}
        for name, use in uses.items():
            # As many ranks as cards have one each. With fewer, it may be on any of them.
            ranks = sum(other.cards == use.cards for other in uses.values())
            if not (use.certain or (use.chosen and ranks >= len(use.cards) > 0)):
                return None
            filling = self._growing(name, use.cards)
            for card in filling:
                rates[card.uuid] = rates.get(card.uuid, 0) + bytes_per_second / len(processes) / len(filling)
                if card.free_bytes is None:
                    return None
                spare = self._spare_bytes.get(name, 0) / len(filling)
                free[card.uuid] = free.get(card.uuid, card.free_bytes) + spare
        return min((free[uuid] / rate for uuid, rate in rates.items() if rate > 0), default=None)

    def _listed(self, name: str, pid: int, cards: Sequence[Card]) -> _Use | None:
        own = tuple(card for card in cards if pid in card.used_bytes)
        for card in own:
            used = card.used_bytes[pid] or 0
            if used > self._highs.get((name, card.uuid), (-1, 0))[0]:
                self._highs[name, card.uuid] = used, self._looks
        return _Use(own, certain=True) if own else None

    def _growing(self, name: str, cards: Sequence[Card]) -> list[Card]:
        """A rank often keeps an idle context on the first card, beside the card on which it leaks."""
        grew = [self._highs.get((name, card.uuid), (0, 0))[1] for card in cards]
        return [card for card, look in zip(cards, grew, strict=True) if 2 * look >= max(grew)]


def _spare_bytes(reading: Reading) -> int:
    """JAX takes most of a card at its start, and a leak fills that first."""
    return max(0, taken_bytes(reading, Place.GPU) - gpu_live_bytes(reading))


def _visible_to(pid: int, cards: Sequence[Card]) -> _Use:
    try:
        env = psutil.Process(pid).environ()
    except psutil.Error:
        env = {}
    visible = nvml.visible(cards, env)
    return _Use(tuple(visible), certain=len(visible) == 1, chosen=nvml.VISIBLE_DEVICES in env)
