"""A case's `measured.json`: what runs have shown, which adds rates and further releases to `case.toml`."""

from collections.abc import Iterable
from datetime import date
from pathlib import Path

import msgspec
from msgspec import Struct
from packaging.version import InvalidVersion, Version

from leakbench.catalog.case import Case
from leakbench.errors import UsageError
from leakbench.files import read_limited, write_atomically
from leakbench.masking.data import mask_data
from leakbench.model.terms import Device, Verdict
from leakbench.units import MIB

MEASURED_FILE = "measured.json"
_FORMAT = 1
_FILE_LIMIT_BYTES = 1 * MIB


class Measurement(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The verdict of one variant on one release. One that only `case.toml` states has no rate and no day."""

    variant: str
    device: Device = Device.CPU
    release: str
    nightly: bool = False  # with the newest dependencies, in place of the case's own
    verdict: Verdict
    cause: str | None = None
    rate: str | None = None  # as results show it, such as "8,192 B per batch"
    bytes_per_step: float | None = None  # only for a leak
    day: date | None = None
    workload_digest: str | None = None

    @property
    def leaks(self) -> bool:
        return self.verdict is Verdict.LEAK

    @property
    def key(self) -> tuple[str, Device, Version, bool]:
        """A later measurement with the same key replaces this one."""
        return self.variant, self.device, Version(self.release), self.nightly


class _Header(Struct):
    format: int


class _Document(Struct):
    measurements: list[Measurement]


def read_measured(case: Case) -> list[Measurement]:
    file = case.folder / MEASURED_FILE
    if not file.exists():
        return []
    try:
        text = read_limited(file, _FILE_LIMIT_BYTES).decode("utf-8-sig")
        if msgspec.json.decode(text, type=_Header).format > _FORMAT:
            raise UsageError(f"{file} is in a newer format than this leakbench reads. Upgrade leakbench.")
        measurements = msgspec.json.decode(text, type=_Document).measurements
        return sorted(measurements, key=lambda measurement: measurement.key)
    except (msgspec.DecodeError, UnicodeDecodeError, InvalidVersion, RecursionError) as error:
        raise UsageError(f"{file} is damaged ({error}). Restore it, or delete it.") from None


def write_measured(folder: Path, measurements: Iterable[Measurement]) -> None:
    """Of two with the same key, the later is kept. Each has one line, so that a change is easy to review."""
    by_key = {measurement.key: measurement for measurement in measurements}
    lines = [msgspec.json.encode(mask_data(by_key[key])).decode() for key in sorted(by_key)]
    body = ",\n".join(lines)
    write_atomically(folder / MEASURED_FILE, f'{{"format":{_FORMAT},"measurements":[\n{body}\n]}}\n')
