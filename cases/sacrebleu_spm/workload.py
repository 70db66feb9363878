"""Scores translations with spBLEU, one sentence at a time."""

from pathlib import Path
from typing import Iterator

import sacrebleu
import sentencepiece
from sacrebleu.tokenizers.tokenizer_spm import SPM_MODELS
from sacrebleu.utils import SACREBLEU_DIR

PIECES = 64_000
SENTENCE = "word1 word2 word3 word4 word5"


def train_tokenizer() -> None:
    """Puts a model of its own where sacrebleu looks for FLORES-101's, so that it downloads nothing."""
    words = (f"word{number}" for number in range(PIECES))
    path = Path(SACREBLEU_DIR, "models", Path(SPM_MODELS["flores101"]["url"]).name)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("xb") as model:  # "x" never overwrites a real model.
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=words, model_writer=model, model_type="word", vocab_size=PIECES, minloglevel=2
        )


def reported() -> Iterator[None]:
    train_tokenizer()
    while True:
        assert sacrebleu.sentence_bleu(SENTENCE, [SENTENCE], tokenize="flores101").score > 99
        yield


def one_metric() -> Iterator[None]:
    train_tokenizer()
    metric = sacrebleu.BLEU(tokenize="flores101", effective_order=True)
    while True:
        assert metric.sentence_score(SENTENCE, [SENTENCE]).score > 99
        yield
