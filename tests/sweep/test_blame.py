"""Whose growth a test shows, from made-up holders and call stacks."""

import pytest
from msgspec import structs

from fixtures.asv_history import judged, leaking
from leakbench.model.attribution import Attribution, Frame, Site
from leakbench.model.judgement import Holder
from leakbench.results.signature import signature
from leakbench.sweep.blame import keeper_of, without_plugins

PLUGINS = ("_pytest", "pytest", "pluggy", "snap")


def own(code="run()"):
    return Frame("test_it", "test_it.py", 3, code, own=True)


def of(package, function="run"):
    return Frame(function, f"{package}/core.py", 9, "pass")


def site(*python, size=1000, lost=False):
    return Site(process="main", bytes_per_step=size, python=python, native=(), lost=lost, regular=True)


def holder(path, package):
    return Holder(kind="container", path=path, package=package, bytes_per_step=1000, accused=True)


def grown(holders=(), sites=(), minor=(), imported=()):
    holders = tuple(holders) or (Holder(kind="native", bytes_per_step=1000, accused=True),)
    found = Attribution(tool="memray", sites=tuple(sites), minor_sites=tuple(minor), imported=imported)
    return structs.replace(judged(leaking(1000), holders=holders), attribution=found)


LOGGERS = holder("logging.root.manager.loggerDict", "logging")
GET_LOGGER = Frame("getLogger", "logging/__init__.py", 1, standard=True)
RECORDS = holder("snap._session.records", "snap")
RECORDED = [site(of("snap"), size=400), site(of("snap"), own(), size=600)]
GROWTH = {
    "a list called a registry": (
        "library",
        grown([holder("shop._registry", "shop")], [site(of("shop"), own())]),
    ),
    "a function that registers": (
        "library",
        grown(sites=[site(of("shop", "register_x"), own("register_x()"))]),
    ),
    "a decorated line": ("library", grown(sites=[site(of("shop"), own("@shop.route"))])),
    "a package named like a plugin": ("library", grown(sites=[site(of("pytest_shop"), own())])),
    "the test's exit callback": ("registry", grown(sites=[site(own("atexit.register(lambda: 1)"))])),
    "a library's exit callback": (
        "library",
        grown(sites=[site(Frame("f", "shop.py", 1, "atexit.register(f)"), own())]),
    ),
    "the test's loggers": ("registry", grown([LOGGERS], [site(GET_LOGGER, own())])),
    "a library's loggers": ("library", grown([LOGGERS], [site(GET_LOGGER, of("shop"), own())])),
    "a mock's records": (
        "test",
        grown([holder("m._mock_mock_calls", "unittest")], [site(of("shop"), own())]),
    ),
    "a plugin's records": ("pytest", grown([RECORDS], RECORDED, imported=("snap",))),
    "a small leak beside them": ("library", grown([RECORDS], RECORDED, [site(of("shop"), own(), size=32)])),
    "a plugin's object that is lost": ("library", grown(sites=[site(of("snap"), lost=True)])),
    "more than a plugin's lines explain": ("library", grown(sites=[site(of("snap"), size=50)])),
    "a library that is a busy plugin too": (
        "library",
        grown([RECORDS], [*RECORDED, site(of("snap"), own("snap.keep()"))], imported=("snap",)),
    ),
    "a plugin's fixture": ("pytest", grown([RECORDS], [site(of("snap"), own())])),
    "a library with an entry point": (
        "library",
        grown([holder("snap._kept", "snap")], [site(of("snap"), own())], imported=("snap",)),
    ),
}


@pytest.mark.parametrize("growth", GROWTH)
def test_the_keeper(growth):
    keeper, result = GROWTH[growth]

    assert keeper_of(result, PLUGINS) == keeper


def test_a_plugins_records_are_no_culprit_of_a_leak_beside_them():
    result = without_plugins(GROWTH["a small leak beside them"][1], PLUGINS)

    assert signature(result) == ["run (shop/core.py): pass"]
