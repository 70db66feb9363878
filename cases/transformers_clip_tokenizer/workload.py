"""Loads CLIP's tokenizer for each request, as a server that swaps diffusion pipelines does."""

import json
import string
from pathlib import Path
from typing import Iterator

from transformers import CLIPTokenizerFast


def write_tokenizer() -> str:
    letters = string.ascii_lowercase
    tokens = ["<|startoftext|>", "<|endoftext|>", "ca", *letters, *(f"{letter}</w>" for letter in letters)]
    Path("vocab.json").write_text(json.dumps({token: index for index, token in enumerate(tokens)}))
    Path("merges.txt").write_text("#version: 0.2\nc a\n")
    CLIPTokenizerFast.from_pretrained(".").save_pretrained("tokenizer")
    return "tokenizer"


def reported() -> Iterator[None]:
    folder = write_tokenizer()
    while True:
        tokenizer = CLIPTokenizerFast.from_pretrained(folder)
        assert tokenizer.bos_token_id == 0
        del tokenizer
        yield
