"""Masks Python source so that it still runs, and every line keeps its number.

A secret from the environment becomes a read of its variable. Any other becomes a placeholder.
"""

import ast
import io
import json
import os
import re
import tokenize
from collections.abc import Iterator

from leakbench.masking.found import Found, placeholder, without_overlaps
from leakbench.masking.literals import learn_literals, parse, text_of
from leakbench.masking.text import masker

_SHORTEST_REPEAT = 4  # of a secret that is looked for in the rest of its file

# The same secret gets the same placeholder in every file, since one module may check what another passes.
_placeholders: dict[str, str] = {}
_kinds_by_output: dict[str, set[str]] = {}


def mask_source(source: str, has_os: bool = False) -> str:
    """With `has_os`, the code will be put beneath an `import os`."""
    try:
        rewriter = _Rewriter(source, parse(source), has_os)
        masked, kinds = rewriter.rewritten(), rewriter.kinds
    except (SyntaxError, ValueError, RecursionError, tokenize.TokenError):  # it may be for a newer Python
        places = masker().find(source)
        masked, kinds = _with_placeholders(source, places), {place.kind for place in places}
    if kinds:
        _kinds_by_output.setdefault(masked, set()).update(kinds)
    return masked


def masked_in(source: str) -> set[str]:
    """The kinds of secret that `mask_source` took out when it gave this text."""
    return set(_kinds_by_output.get(source, ()))


def mask_compiled(content: bytes) -> bytes:
    """Known secrets are overwritten in place, so that every address in the file stays right."""
    text = content.decode("latin-1")
    return _with_placeholders(text, without_overlaps(masker().known.find(text))).encode("latin-1")


def _placeholder_for(secret: str, kind: str) -> str:
    number = 0
    while secret not in _placeholders:
        if (candidate := placeholder(secret, kind, number)) not in _placeholders.values():
            _placeholders[secret] = candidate
        number += 1
    return _placeholders[secret]


def _with_placeholders(text: str, places: list[Found]) -> str:
    for start, end, kind in reversed(places):
        lines = [_placeholder_for(line, kind) if line else "" for line in text[start:end].split("\n")]
        text = text[:start] + "\n".join(lines) + text[end:]
    return text


class _Rewriter:
    def __init__(self, source: str, tree: ast.Module, has_os: bool) -> None:
        self.kinds: set[str] = set()
        self._source, self._tree, self._has_os = source, tree, has_os
        self._named = {text_of(node) or "": kind for node, kind in learn_literals(tree).items()}
        self._mask = masker()
        self._lines = source.split("\n")
        self._line_starts = [0, *(match.end() for match in re.finditer("\n", source))]

    def rewritten(self) -> str:
        source = self._source
        edits = [*self._edits(self._tree, may_compute=True), *self._comment_edits()]
        for start, end, text in sorted(edits, reverse=True):
            source = source[:start] + text + source[end:]
        return source

    def _find(self, text: str) -> list[Found]:
        places = list(self._mask.find(text))
        if text in self._named:
            places.append(Found(0, len(text), self._named[text]))
        places = without_overlaps(places)
        self.kinds.update(place.kind for place in places)
        return places

    def _edits(self, parent: ast.AST, may_compute: bool) -> Iterator[tuple[int, int, str]]:
        # A docstring and a pattern of `match` have to stay literals.
        may_compute = may_compute and not isinstance(parent, ast.pattern)
        for node in ast.iter_child_nodes(parent):
            if isinstance(node, ast.JoinedStr):
                yield from self._formatted_edits(node)
            elif isinstance(node, ast.Constant):
                yield from self._literal_edits(node, may_compute and not isinstance(parent, ast.Expr))
            else:
                yield from self._edits(node, may_compute)

    def _literal_edits(self, node: ast.Constant, may_compute: bool) -> Iterator[tuple[int, int, str]]:
        value = text_of(node)
        if not value or not (places := self._find(value)):
            return
        start, end = self._span(node)
        written, is_bytes = self._source[start:end], isinstance(node.value, bytes)
        code = self._reading_variables(value, places, node.lineno) if may_compute else None
        if code is None:
            masked = _with_placeholders(value, places)
            if value in written:  # it has no escapes, so its quotes and its layout can stay
                before, _, after = written.rpartition(value)
                yield start, end, before + masked + after
                return
            code = repr(masked.encode("latin-1") if is_bytes else masked)
        elif is_bytes:
            code += ".encode()"
        line_breaks = "\n" * written.count("\n")
        yield start, end, f"({code}{line_breaks})" if line_breaks else code

    def _reading_variables(self, value: str, places: list[Found], line: int) -> str | None:
        """Code that gives the value, if it holds the whole value of a variable that has a secret."""
        for name, held in sorted(os.environ.items(), key=lambda variable: (-len(variable[1]), variable[0])):
            start = value.find(held)
            end = start + len(held)
            if start < 0 or not any(start <= place.start and place.end <= end for place in places):
                continue
            self.kinds.add(f"${name}")
            inside = [place for place in places if start <= place.start and place.end <= end]
            shifted = [Found(place.start - start, place.end - start, place.kind) for place in inside]
            default = _with_placeholders(held, shifted)
            parts = [f"{self._os(line)}.environ.get({json.dumps(name)}, {default!r})"]
            if before := value[:start]:
                parts.insert(0, self._code_for(before, line))
            if after := value[end:]:
                parts.append(self._code_for(after, line))
            return parts[0] if len(parts) == 1 else f"({' + '.join(parts)})"
        return None

    def _code_for(self, value: str, line: int) -> str:
        places = self._find(value)
        return self._reading_variables(value, places, line) or repr(_with_placeholders(value, places))

    def _os(self, line: int) -> str:
        """An added import would move every line, and the name may be taken."""
        is_imported = self._has_os or any(
            isinstance(node, ast.Import)
            and node.lineno < line
            and any(alias.name == "os" and not alias.asname for alias in node.names)
            for node in self._tree.body
        )
        is_taken = any(
            (isinstance(node, ast.arg) and node.arg == "os")
            or (isinstance(node, ast.Name) and node.id == "os" and isinstance(node.ctx, ast.Store))
            for node in ast.walk(self._tree)
        )
        return "os" if is_imported and not is_taken else '__import__("os")'

    def _formatted_edits(self, node: ast.JoinedStr) -> Iterator[tuple[int, int, str]]:
        """Before Python 3.12 the parts of an f-string have no places, so they are searched for."""
        start, end = self._span(node)
        written = masked = self._source[start:end]
        for value in filter(None, map(text_of, ast.walk(node))):
            for place in self._find(value):
                secret = value[place.start : place.end]
                if len(secret) >= _SHORTEST_REPEAT:
                    for spelling in (secret, repr(secret)[1:-1], json.dumps(secret)[1:-1]):
                        masked = masked.replace(spelling, _placeholder_for(secret, place.kind))
        # A secret may be known only from the text on both sides of a field, as in f"db://me:secret@{host}".
        places = self._mask.find(masked)
        places = [place for place in places if not re.search("[{}]", masked[place.start : place.end])]
        self.kinds.update(place.kind for place in places)
        masked = _with_placeholders(masked, places)
        if masked != written:
            yield start, end, masked

    def _comment_edits(self) -> Iterator[tuple[int, int, str]]:
        literals = [self._span(node) for node in ast.walk(self._tree) if self._is_edited_whole(node)]
        for token in tokenize.generate_tokens(io.StringIO(self._source).readline):
            if token.type == tokenize.COMMENT and (places := self._find(token.string)):
                start = self._line_starts[token.start[0] - 1] + token.start[1]
                if not any(first <= start < last for first, last in literals):
                    yield start, start + len(token.string), _with_placeholders(token.string, places)

    def _is_edited_whole(self, node: ast.AST) -> bool:
        """A literal that is written in pieces may have comments between them."""
        if not isinstance(node, ast.Constant | ast.JoinedStr) or node.lineno == node.end_lineno:
            return False
        return isinstance(node, ast.JoinedStr) or bool(self._find(text_of(node) or ""))

    def _span(self, node: ast.AST) -> tuple[int, int]:
        assert isinstance(node, ast.expr) and node.end_lineno and node.end_col_offset is not None
        return self._offset(node.lineno, node.col_offset), self._offset(node.end_lineno, node.end_col_offset)

    def _offset(self, line: int, column_bytes: int) -> int:
        before = self._lines[line - 1].encode()[:column_bytes].decode(errors="ignore")
        return self._line_starts[line - 1] + len(before)
