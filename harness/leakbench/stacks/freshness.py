"""What a date freezes, and how long a resolution without one lasts."""

from datetime import date, datetime, time, timezone


def cutoff(frozen: date) -> datetime:
    """The end of that day in UTC, so that it is the same moment for every user."""
    return datetime.combine(frozen, time(23, 59, 59), timezone.utc)


def generation(frozen: date | None) -> str:
    """A suffix for a cached name. "Newest" lasts a day; a date that has come lasts for ever."""
    today = datetime.now(timezone.utc).date()
    return "" if frozen is not None and frozen <= today else f"-{today}"
