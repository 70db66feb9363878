"""The rules that accept what a tracing pass proved about growth that no container holds."""

from leakbench.model.judgement import Traced
from leakbench.verdict.books import Books
from leakbench.verdict.holders import unknown_rate

# Traced sizes lack the allocator's overhead, which is much of a small block.
_SMALLEST_BLOCK_BYTES = 32
# A trace that explains less of the growth than this has found something else.
_PROVED_SHARE = 0.3


def accept_that_it_is_lost(books: Books) -> None:
    if _is_enough(books.traced.lost, books):
        books.accept(Traced(lost=books.traced.lost + _SMALLEST_BLOCK_BYTES))


def accept_that_native_code_keeps_it(books: Books) -> None:
    if _is_enough(books.traced.kept_natively, books):
        books.accept(Traced(books.proof.lost, books.traced.kept_natively + _SMALLEST_BLOCK_BYTES))


def _is_enough(traced: float, books: Books) -> bool:
    unknown = sum(unknown_rate(books, process) for process in {track.process for track in books.rising})
    return traced > 0 and unknown > 0 and traced + _SMALLEST_BLOCK_BYTES >= _PROVED_SHARE * unknown
