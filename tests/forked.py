"""Runs a program in a fork of the test process, which spares it Python's start and its imports."""

import logging
import multiprocessing
import os
import pkgutil
import subprocess
import sys
from functools import cache
from importlib import import_module
from tempfile import TemporaryFile

from leakbench import cli
from leakbench.masking import formats


def forked(main, *args, cwd=".", env=None):
    """As `support.run`, for the function that a program starts in."""

    def start():
        os.chdir(cwd)
        os.environ.update({name: str(value) for name, value in (env or {}).items()})
        for number, file in enumerate((os.open(os.devnull, os.O_RDONLY), out.fileno(), err.fileno())):
            os.dup2(file, number)
        sys.stdout, sys.stderr = (os.fdopen(number, "w", closefd=False) for number in (1, 2))
        sys.argv = ["program", *map(str, args)]
        logging.getLogger().handlers.clear()  # they are pytest's
        main()

    with TemporaryFile("w+") as out, TemporaryFile("w+") as err:
        process = multiprocessing.get_context("fork").Process(target=start)
        process.start()
        process.join()
        out.seek(0)
        err.seek(0)
        return subprocess.CompletedProcess(args, process.exitcode, out.read(), err.read())


@cache
def _warm_up(*modules):
    """Does once what every fork would do again."""
    for module in modules:
        import_module(f"leakbench.{module}")
    formats._patterns()


def leakbench(*args, **options):
    commands = [f"cli.commands.{module.name}" for module in pkgutil.iter_modules(cli.commands.__path__)]
    _warm_up(*commands, "cli.results", "cli.targets", "cli.watch_view", "nightly.job")
    return forked(cli.main, *args, **options)


def asv(*args, **options):
    _warm_up("asv.plugin", "asv.run", "asv.find", "site.page")
    return forked(import_module("asv.main").main, *args, **options)
