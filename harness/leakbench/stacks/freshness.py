"""What a date freezes, and how long a resolution without one lasts."""

from datetime import date, datetime, time, timezone

DATED = "*-????-??-??"  # the names that end in a generation


def today() -> date:
    return datetime.now(timezone.utc).date()


def cutoff(frozen: date) -> datetime:
    """The end of that day in UTC, so that it is the same moment for every user."""
    return datetime.combine(frozen, time(23, 59, 59), timezone.utc)


def generation(frozen: date | None) -> str:
    """A suffix for a cached name. "Newest" lasts a day; a date that has come lasts for ever."""
    return "" if frozen is not None and frozen <= today() else f"-{today()}"


def split_generation(name: str) -> tuple[str, str]:
    """A dated name's family, and its day."""
    return name[:-11], name[-10:]
