"""Text from a workload stays text, and private text stays out."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from leakbench.report.scrub import Scrubber
from leakbench.text import markdown

PARSER = MarkdownIt("commonmark").enable(["table", "strikethrough"])
MARKUP = st.lists(st.sampled_from([*"`*_[]()<>|~&\\!#-+=.1a \n", "```", "<img>", "&amp;"])).map("".join)


@given(MARKUP)
def test_plain_text_renders_as_itself(text):
    tokens = PARSER.parse(markdown.plain(text))

    assert [token.type for token in tokens] in ([], ["paragraph_open", "inline", "paragraph_close"])
    parts = tokens[1].children if tokens else []
    assert {part.type for part in parts} <= {"text", "code_inline"}
    assert "".join(part.content for part in parts).replace(" ", "") == "".join(text.split())


@given(MARKUP.filter(str.strip))
def test_code_and_blocks_cannot_be_closed_from_inside(text):
    [span] = PARSER.parseInline(markdown.code(text))[0].children
    [fence] = PARSER.parse(markdown.block(text))

    assert (span.type, span.content) == ("code_inline", " ".join(text.split()))
    assert (fence.type, fence.content) == ("fence", text.strip("\n") + "\n")


@given(MARKUP)
def test_prose_holds_only_text_and_code(text):
    tokens = PARSER.parse(markdown.prose(text))

    assert [token.type for token in tokens] in ([], ["paragraph_open", "inline", "paragraph_close"])
    assert {part.type for token in tokens for part in token.children or []} <= {"text", "code_inline"}


def test_prose_keeps_its_code():
    assert markdown.prose("Call `close()` on *it*.") == "Call `close()` on \\*it\\*."


def test_nobody_is_notified_and_no_issue_is_linked():
    assert markdown.plain("ask @octo about #12") == "ask `@octo` about `#12`"


@pytest.fixture
def scrub(monkeypatch):
    monkeypatch.setenv("HOME", "/home/ana maria")
    monkeypatch.setenv("LOGNAME", "ana")
    monkeypatch.setenv("HF_TOKEN", "hf_0123456789")
    monkeypatch.setenv("WANDB_API_KEY", "a+b(c)defg")
    monkeypatch.setenv("DATABASE_URL", "postgres://bob:hunter22@db/x")
    monkeypatch.setenv("TOKENIZERS_PARALLELISM", "false")
    monkeypatch.setattr("socket.gethostname", lambda: "gpu7.lab.example")
    return Scrubber({Path("/home/ana maria/project"): "."})


@pytest.mark.parametrize(
    ("text", "public"),
    [
        ("/home/ana maria/data/a.bin", "~/data/a.bin"),
        ("/home/ana maria/project/load.py", "./load.py"),
        ("/scratch/ana/x on gpu7, gpu7.lab.example", "/scratch/<user>/x on <host>, <host>"),
        ("token=hf_0123456789 a+b(c)defg hunter22", "token=<secret> <secret> <secret>"),
        ("https://me:pw@index.example/simple", "https://<secret>@index.example/simple"),
        ("banana analysis is false", "banana analysis is false"),
    ],
)
def test_scrubbing(scrub, text, public):
    assert scrub(text) == public
