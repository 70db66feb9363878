"""Masked code still runs."""

import pytest

from leakbench.masking.source import mask_compiled, mask_source, masked_in
from support import ROOT


def values_of(source):
    names = {}
    exec(source, names)
    return names


@pytest.mark.parametrize(
    "source",
    [
        'é = 1; password = "MARKED-1"  # was password="MARKED-old"',
        'password = (\n    "MARKED-"  # the first half\n    "second-MARKED"\n)\nafter = 1',
        'token = "MARKED-half-1" + "MARKED-half-2"',
        "def connect(host, password): pass\nconnect('db', 'MARKED-2')",
        "def connect(*, api_key=b'MARKED\\x00-3'): pass",
        'host = "db"\nurl = f"postgres://ana:MARKED-4@{host}/shop"',
        'def step():\n    """Log in with\n    password=MARKED-5 first."""',
        'secret = "MARKED-6"\nmatch "a":\n    case "MARKED-6": pass',
        'print("the key is MARKED-7")\nsettings = {"api_key": "MARKED-7"}',
        'KEY = """-----BEGIN '
        + 'PRIVATE KEY-----\nMARKED0123456789abc\nMARKED\n-----END PRIVATE KEY-----"""',
        'import os\npassword = os.environ.get("NOT_SET", "MARKED-8")',
    ],
)
def test_the_secret_goes_and_every_line_stays_in_its_place(source):
    masked = mask_source(source)

    assert "MARKED" not in masked
    assert masked.count("\n") == source.count("\n")
    assert mask_source(masked) == masked, "a placeholder was taken for a secret"
    values_of(masked)


def test_placeholders_keep_the_form_and_stay_apart():
    key, token = "0f3c9a7be41d4c2f" + "a85b6d10", "hf_" + "AAAAbbbbCCCCddddEEEEffffGGGGhhhhII"
    source = f"api_key = '{key}'\ntoken = '{token}'\npasswords = ['first-one', 'other-one', 'first-one']"

    names = values_of(mask_source(source))

    assert bytes.fromhex(names["api_key"]) == bytes(12)
    assert names["token"] == "hf_" + "x" * 34
    assert [names["passwords"].index(password) for password in names["passwords"]] == [0, 1, 0]


@pytest.mark.parametrize("start", ["", "import os\n", "os = 'linux'\n"])
def test_a_value_from_the_environment_is_read_from_it(monkeypatch, start):
    monkeypatch.setenv("SHOP_TOKEN", "MARKED-in-env")
    monkeypatch.setenv("DATABASE_URL", "postgres://ana:MARKED-in-url@db/shop")
    source = start + "header = b'Key MARKED-in-env!'\nurl = 'postgres://ana:MARKED-in-url@db/shop'\n"

    masked = mask_source(source)

    assert "MARKED" not in masked
    assert masked_in(masked) >= {"$SHOP_TOKEN", "$DATABASE_URL"}
    assert values_of(masked)["header"] == b"Key MARKED-in-env!"
    assert values_of(masked)["url"] == "postgres://ana:MARKED-in-url@db/shop"
    monkeypatch.delenv("SHOP_TOKEN")
    assert values_of(masked)["header"].startswith(b"Key xxxxxx")


def test_a_file_that_cannot_be_parsed_is_masked_as_text():
    assert "MARKED" not in mask_source("print 'old'; password = 'MARKED-9'")


def test_a_compiled_file_keeps_its_size(monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "MARKED-and-compiled")

    assert mask_compiled(b"\x7fELF\0MARKED-and-compiled\0\xff") == b"\x7fELF\0" + b"x" * 19 + b"\0\xff"


def test_no_workload_of_a_case_is_changed():
    sources = {file: file.read_text() for file in ROOT.glob("cases/*/workload.py")}

    assert [file for file, source in sources.items() if mask_source(source) != source] == []
