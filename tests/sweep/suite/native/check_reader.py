"""Only a sweep that names this file collects it, since the extension has to be built first."""

import reader


def test_table():
    assert reader.read("{}") == 2


def test_word():
    assert reader.read("tea") == 3


def test_both():
    assert reader.read("{}") + reader.read("tea") == 5
