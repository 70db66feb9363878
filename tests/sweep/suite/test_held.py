import atexit
import logging
import os
import tempfile

SEEN = []


def test_keeps_its_own_list():
    SEEN.append(os.urandom(1000))


def test_fills_a_wider_fixture(catalogue):
    catalogue.append(os.urandom(1000))


def test_registers():
    logging.getLogger(os.urandom(8).hex())


def test_registers_with_python():
    atexit.register(lambda: None)


def test_forgets_a_descriptor():
    os.unlink(tempfile.mkstemp()[1])
