import asyncio
import logging
import os
import unittest
import warnings

import pytest
import shop


def test_fresh_fixtures(till, tmp_path, monkeypatch):
    assert till.is_open
    assert not list(tmp_path.iterdir())
    (tmp_path / "file").write_text("text")
    monkeypatch.setenv("SHOP", "1")


def test_output_warnings_and_logs(record_property, request, caplog):
    print("output" * 500)
    warnings.warn("a warning" * 100, stacklevel=1)
    logging.getLogger("shop").error("a log" * 100)
    record_property("name", "value" * 100)
    request.addfinalizer(lambda: None)
    request.applymarker(pytest.mark.filterwarnings("ignore"))
    assert len(caplog.records) == 1


@pytest.mark.parametrize("text", ["1", "a::b c"])
def test_parameters(text):
    assert shop.parse(text) == len(text)


@pytest.mark.filterwarnings("error")
def test_marks_apply():
    with pytest.raises(UserWarning):
        warnings.warn("raised", stacklevel=1)


def test_defines_a_class():
    class Local(shop.Till):
        pass

    Local().close()


class TestPlainClass:
    def test_has_a_new_instance(self):
        assert not hasattr(self, "seen")
        self.seen = True


class Unit(unittest.TestCase):
    def setUp(self):
        self.till = shop.Till()
        self.addCleanup(self.till.close)

    def test_set_up(self):
        for number in range(2):
            with self.subTest(number):
                self.assertTrue(self.till.is_open)


class Asynchronous(unittest.IsolatedAsyncioTestCase):
    async def test_awaits(self):
        self.assertEqual(await asyncio.sleep(0, 1), 1)


def test_a_cache_with_a_limit():
    assert shop.price(os.urandom(8))
