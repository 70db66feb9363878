import pytest

from leakbench.masking import source, text


@pytest.fixture(autouse=True)
def as_in_a_new_process(monkeypatch):
    """What one test has taught leakbench must not be masked in the next."""
    monkeypatch.setattr(text, "_memory", text._Memory())
    monkeypatch.setattr(source, "_placeholders", {})
