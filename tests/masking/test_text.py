"""Which text is a secret. Tokens are put together from pieces, so that no scanner flags this file."""

import json
import sys
from urllib.parse import quote

import pytest

from leakbench.masking import learn, mask, mask_words
from leakbench.text.markdown import shortened
from support import ROOT, run

RANDOM = "q7Rk2mZx9Lp4Vb8Nc3Wd" + "6Hs1Tf5Gy0Ju2Ke8"
HEX = "0f3c9a7be41d4c2f" + "a85b6d10e97c3a52"


@pytest.mark.parametrize(
    ("template", "secret"),
    [
        ('fetch(rows, password="@@", size=3)', "correct horse battery"),
        ("db_password: str = '@@'", "hunter"),
        ('api_key = "@@"', HEX),
        ('wandb.login(key="@@")', HEX),
        ('login(token=b"@@")', "some-long-secret"),
        ("{'X-Api-Key': '@@'}", "abcd1234"),
        (r'"{\"client_secret\": \"@@\"}"', "abcd1234"),
        ('os.environ["HF_TOKEN"] = "@@"', "abcd1234"),
        ('os.getenv("DB_PASSWORD", "@@")', "swordfish"),
        ('get(url, auth=("ana", "@@"))', "swordfish"),
        ("host=db password=@@ user=ana", "swordfish"),
        ("Server=db;Pwd=@@;", "swordfish"),
        ("password: @@", "hunter22"),
        ("train.py --api-key @@ --epochs 3", "abcd1234"),
        ("['curl', '--password', '@@']", "swordfish"),
        ("Authorization: Basic @@", "YW5hOnB3MTIz"),
        ('{"Authorization": "Bearer @@"}', "abcd1234"),
        ("Cookie: @@", "session=abcd1234; theme=dark"),
        ("git+https://@@@example.org/lib@main", "sometoken"),
        ("redis://@@@cache:6379/0", ":swordfish"),
        ("postgres://@@@db/shop", "ana:p@ss"),
        ("postgres://@@@db/shop", "ana:pa/ss"),
        ("https://example.org/a.whl?X-Amz-Signature=@@&X-Amz-Expires=60", HEX),
        ("https://example.org/blob?sv=2024&sig=@@.", "abc%2Bdef123"),
        ("test_login[@@]", "ghp_" + "MARK" * 9),
        ("/tmp/@@.lock", "hf_" + "AAAAbbbbCCCCddddEEEEffffGGGGhhhhII"),
        ("refused @@", "sk-" + "ant-api03-" + RANDOM),
        ("refused @@", "glpat-" + RANDOM[:20]),
        ("refused @@", "newco_" + RANDOM),
        ("refused @@", "AKIA" + "7BJ2F7KD2DEFHK43"),
        ("refused @@", "xoxb-" + "1234567890-1234567890-" + RANDOM[:24]),
        ("refused @@", "eyJhbGciOiJIUzI1NiJ9" + ".eyJzdWIiOiIxMjM0In0." + RANDOM),
        ("-----BEGIN RSA " + "PRIVATE KEY-----\n@@\n-----END RSA PRIVATE KEY-----", f"{RANDOM}\n{RANDOM}"),
    ],
)
def test_a_secret_is_masked_and_the_rest_is_kept(template, secret):
    masked = mask(template.replace("@@", secret, 1))

    assert masked == template.replace("@@", "<secret>", 1)
    assert mask(masked) == masked, "masking twice changed the text"


@pytest.mark.parametrize(
    "text",
    [
        "token = next(tokens)",
        "connect(password=password, token=args.token, api_key=load_key())",
        "def login(password: str, token: Optional[str] = None):",
        'sorted(rows, key="name")',
        'pad_token="[PAD]", eos_token="<|endoftext|>", token="unbelievable"',
        'tokenizer="bert-base-uncased", token_type="access_token_v2"',
        "TOKENIZERS_PARALLELISM=false max_new_tokens=100000",
        'password_file="/run/db", api_key="OPENAI_API_KEY"',
        'f"postgres://{user}:{password}@{host}/db"',
        "invalid token: expired. Wrong password: try again",
        f'commit {HEX}01234567, cache_key="{HEX}", lib.whl#sha256={HEX}{HEX}',
        "git+ssh://git@example.org/lib@v1 git+http://127.0.0.1:8000/lib@main",
        "torch 2.9.0+cu128 py311h1234abc_0 hf_hub_download_with_many_retries",
        "test_token.py::TestPasswordReset2FactorAuthentication::test_key[float32-True]",
        "__pyx_pw_7pyarrow_3lib_5Table_13from_pydict THPVariable_conv2dBackwardInput3d",
    ],
)
def test_ordinary_text_is_untouched(text):
    assert mask(text) == text


def test_no_case_is_changed():
    texts = {file: file.read_text() for file in ROOT.glob("cases/*/*.*")}

    assert texts, "the cases were not found"
    assert [file for file, text in texts.items() if mask(text) != text] == []


@pytest.mark.parametrize("spell", [str, repr, ascii, json.dumps, quote, lambda text: repr(text.encode())])
def test_a_variable_is_masked_however_it_is_spelt(monkeypatch, spell):
    secret = "left'\"\\ /é+right"
    monkeypatch.setenv("SHOP_PASSWORD", secret)

    assert mask(spell(secret)).strip("b'\"") == "<secret>"


def test_what_is_left_of_a_variable_after_a_cut_is_masked(monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", RANDOM)

    assert mask(f"assert '{RANDOM[:12]}...{RANDOM[-13:]}' == ''") == "assert '<secret>...<secret>' == ''"
    assert mask(f"refused {RANDOM[:20]}\nnext") == "refused <secret>\nnext"


def test_text_is_masked_before_it_is_shortened():
    assert "horse" not in shortened(f'{"a " * 20}password="correct-horse-battery" {"z " * 60}', 140)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("TOKENIZERS_PARALLELISM", "disabled"),
        ("TOKENIZER", "bert-base-uncased"),
        ("MAX_TOKENS", "100000"),
        ("POSTGRES_PASSWORD", "postgres"),
        ("SSH_AUTH_SOCK", "/tmp/agent.1"),
    ],
)
def test_a_setting_is_no_secret(monkeypatch, name, value):
    monkeypatch.setenv(name, value)

    assert mask(value) == value


def test_a_secret_that_was_named_once_is_known_without_its_name():
    assert mask("no login for tr0ub4dor") == "no login for tr0ub4dor"

    learn("train.py --password tr0ub4dor")

    assert mask("no login for tr0ub4dor") == "no login for <secret>"


def test_the_word_after_a_flag_is_masked():
    assert mask_words(["--db-password", "abcd", "-k", "token"]) == [
        "--db-password",
        "<secret>",
        "-k",
        "token",
    ]


def test_the_detector_is_loaded_late_and_leaves_warnings_alone():
    program = (
        "import sys, warnings; from leakbench.masking import mask; shown = warnings.showwarning\n"
        "mask('Usage: leakbench'); print('detect_secrets' in sys.modules)\n"
        f"mask('{RANDOM}'); print('detect_secrets' in sys.modules, warnings.showwarning is shown)"
    )

    assert run(sys.executable, "-c", program).stdout.split() == ["False", "True", "True"]
