import unittest

import pytest
import shop


@pytest.mark.parametrize("text", ["tea", "milk"])
def test_bad_text(till, catalogue, tmp_path, text):
    (tmp_path / "order").write_text(text)
    assert text in catalogue
    assert shop.total([1, 2]) == 3
    order = (tmp_path / "order").read_text()
    with pytest.raises(ValueError):
        shop.parse(order, strict=True)
    assert till.is_open


class Parsing(unittest.TestCase):
    def test_raises(self):
        self.assertRaises(ValueError, shop.parse, "x", strict=True)


def test_sell(till):
    assert shop.sell("tea") == "tea"
