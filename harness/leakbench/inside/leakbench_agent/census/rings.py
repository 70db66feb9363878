"""Recognises a ring buffer in its owner's bytecode: a container that is written at an index which wraps.

    if self.next >= len(self.items):
        self.items.append(item)
    else:
        self.items[self.next] = item
    self.next = (self.next + 1) % self.size

The index may also be compared with the size and set back to 0. A modulo that never becomes the index of a
write proves nothing, and neither does a write beside an append that happens anyway.

The size may instead guard the append, as in `if len(self.items) < self.size`. The index can then be anything.
"""

from __future__ import annotations

import dis

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from types import CodeType
    from typing import Union

    Name = tuple[str, ...]  # ("self", "size") for `self.size`
    Token = Union[Name, int, str]  # a name, a whole number, or an operation
    Resolver = Callable[[Name], object]

ADDING = {"append", "appendleft", "add", "extend", "insert", "put", "setdefault", "update"}
SELF = "self"
_VARIABLE_LOADS = ("LOAD_FAST", "LOAD_DEREF", "LOAD_GLOBAL", "LOAD_NAME")
_VARIABLE_STORES = ("STORE_FAST", "STORE_DEREF", "STORE_GLOBAL", "STORE_NAME")
_IGNORED = ("DUP_TOP", "COPY", "ROT_", "SWAP", "EXTENDED_ARG", "NOP", "RESUME", "NOT_TAKEN", "TO_BOOL")
_IGNORED_IN_CALLS = ("PUSH_NULL", "PRECALL")  # only some versions have these
_CALL, _COMPARISON = "CALL", "COMPARE_OP"
_EXITS = ("RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE")
_ALWAYS_JUMPING = ("JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_ABSOLUTE")
# The reset may come after a line or two such as `self.full = True`.
_STATEMENTS_BEFORE_A_RESET = 3


def is_modulo(instruction: dis.Instruction) -> bool:
    if instruction.opname == "BINARY_OP":
        return instruction.argrepr in ("%", "%=")
    return instruction.opname.endswith("_MODULO")


class _Statement:
    """The instructions up to a store, a jump or a discarded result."""

    def __init__(self, offset: int) -> None:
        self.offset = offset
        self.tokens: list[Token] = []
        self.target: Name | None = None  # the variable or attribute that it assigns
        self.writes_an_entry = False
        self.jumps_to: int | None = None
        self.falls_through = True


def _operations(code: CodeType) -> Iterator[tuple[dis.Instruction, str, object]]:
    """Each instruction with its name and argument. One such as STORE_FAST_LOAD_FAST is given as two."""
    for instruction in dis.get_instructions(code):
        name, argument = instruction.opname, instruction.argval
        if "_FAST" in name and type(argument) is tuple:
            first, _, second = name.partition("_FAST")
            yield instruction, first + "_FAST", argument[0]
            yield instruction, "STORE_FAST" if "STORE" in second else "LOAD_FAST", argument[1]
        else:
            yield instruction, name, argument


def _statements(code: CodeType, is_method: bool) -> list[_Statement]:
    own_name = code.co_varnames[0] if is_method and code.co_argcount else None
    statements = [_Statement(0)]
    for instruction, operation, argument in _operations(code):
        if instruction.is_jump_target and statements[-1].offset != instruction.offset:
            if statements[-1].tokens:
                statements.append(_Statement(instruction.offset))
            statements[-1].offset = instruction.offset
        statement = statements[-1]
        tokens, is_last = statement.tokens, True
        if operation.startswith(_VARIABLE_STORES):
            statement.target = (str(argument),)
        elif operation == "STORE_ATTR":
            if tokens[-1:] == [(SELF,)]:
                tokens.pop()
            statement.target = (SELF, str(argument))
        elif operation == "STORE_SUBSCR":
            statement.writes_an_entry = True
        elif instruction.opcode in dis.hasjrel or instruction.opcode in dis.hasjabs:
            statement.jumps_to = instruction.argval
            statement.falls_through = not operation.startswith(_ALWAYS_JUMPING)
        elif operation in _EXITS:
            statement.falls_through = False
        elif operation != "POP_TOP":
            is_last, is_own_name = False, type(argument) is str and argument == own_name
            _add_token(tokens, instruction, operation, SELF if is_own_name else argument)
        if is_last:
            statements.append(_Statement(-1))
    return statements


def _add_token(tokens: list[Token], instruction: dis.Instruction, operation: str, argument: object) -> None:
    if operation.startswith(_VARIABLE_LOADS):
        tokens.append((str(argument),))
    elif operation in ("LOAD_ATTR", "LOAD_METHOD") and tokens and isinstance(tokens[-1], tuple):
        tokens[-1] = (*tokens[-1], instruction.argval)
    elif operation in ("LOAD_CONST", "LOAD_SMALL_INT") and type(argument) is int:
        tokens.append(argument)
    elif operation.startswith(_CALL):
        tokens.append(_CALL)
    elif not operation.startswith((*_IGNORED, *_IGNORED_IN_CALLS)):
        tokens.append("%" if is_modulo(instruction) else operation)


def ring_size(codes: list[CodeType], container: Name, resolve: Resolver, is_dict: bool) -> int | None:
    """The number at which the index of `container` wraps, if that is all that lets the container grow.

    `codes` are the functions that may write to it, and `resolve` gives the value of a name in them.
    """
    functions = [_statements(code, container[0] == SELF) for code in codes]
    sizes, is_appended_to = [], False
    for statements in functions:
        wrapping_writes, additions = [], []
        for place, statement in enumerate(statements):
            index = _index_of_write(statement, container)
            size = _Wrap(statements, functions, resolve).of_expression(index)
            if size:
                wrapping_writes.append(place)
                sizes.append(size)
            elif _adds(statement, container) or (index and is_dict):
                additions.append(place)
        bound = _guarding_bound(statements, container, additions) if additions else None
        size = _as_size(bound, resolve) if bound and _is_fixed(bound, functions) else None
        if size:
            sizes.append(size)
        elif additions and not any(_avoids(statements, write, additions) for write in wrapping_writes):
            return None
        is_appended_to = is_appended_to or bool(additions)
    # Writing at an index never lengthens a list, so code that was not read here must be doing that.
    return max(sizes) if sizes and (is_dict or is_appended_to) else None


def _index_of_write(statement: _Statement, container: Name) -> list[Token]:
    """The tokens of `index` in `container[index] = value`, or none for any other statement."""
    tokens = statement.tokens
    if not statement.writes_an_entry or container not in tokens:
        return []
    return tokens[len(tokens) - tokens[::-1].index(container) :]


def _adds(statement: _Statement, container: Name) -> bool:
    if statement.target == container and container in statement.tokens:  # as in `items += [item]`
        return True
    return any((*container, method) in statement.tokens for method in ADDING)


def _avoids(statements: list[_Statement], write: int, additions: list[int]) -> bool:
    """Whether the function can make that write, and then return or make it again, without any addition."""
    if write not in _reachable(statements, 0, additions):
        return False
    after = _reachable(statements, write + 1, additions)
    return write in after or any(
        not statements[place].falls_through and statements[place].jumps_to is None for place in after
    )


def _guarding_bound(statements: list[_Statement], container: Name, additions: list[int]) -> Token | None:
    """The bound in a test such as `len(container) < bound`, if only one of its branches leads to additions.

    Either branch will do, since a limit that the container has passed is ignored.
    """
    length = [("len",), container, _CALL]
    places: dict[int | None, int] = {statement.offset: place for place, statement in enumerate(statements)}
    for place, test in enumerate(statements):
        operands = test.tokens[:-1]
        if test.tokens[-1:] != [_COMPARISON] or len(operands) != 4 or test.jumps_to not in places:
            continue
        if length not in (operands[:3], operands[1:]):
            continue
        starts = 0, place + 1, places[test.jumps_to]
        around, first, second = (_reachable(statements, start, [place]) & set(additions) for start in starts)
        if not around and not (first and second):
            return operands[3] if operands[:3] == length else operands[0]
    return None


def _is_fixed(bound: Token, functions: list[list[_Statement]]) -> bool:
    """Unlike a counter that keeps pace with the container, it is only ever assigned a constant."""
    values = [statement.tokens for own in functions for statement in own if statement.target == bound]
    return len(values) <= 1 and all(len(tokens) == 1 and type(tokens[0]) is int for tokens in values)


def _as_size(token: Token, resolve: Resolver) -> int | None:
    value = resolve(token) if isinstance(token, tuple) else token
    is_number = type(value) is int or type(value) is float  # a size is often written as 1e6
    return int(value) if is_number and 1 < value < 2**62 else None  # type: ignore[call-overload,operator]


def _reachable(statements: list[_Statement], start: int, barred: list[int]) -> set[int]:
    places = {statement.offset: place for place, statement in enumerate(statements)}
    reached: set[int] = set()
    waiting = [start]
    while waiting:
        place = waiting.pop()
        if place in reached or place in barred or place >= len(statements):
            continue
        reached.add(place)
        statement = statements[place]
        if statement.falls_through:
            waiting.append(place + 1)
        if statement.jumps_to is not None and statement.jumps_to in places:
            waiting.append(places[statement.jumps_to])
    return reached


class _Wrap:
    """Finds the number at which an index wraps. The index is used in the function with `statements`."""

    def __init__(
        self, statements: list[_Statement], functions: list[list[_Statement]], resolve: Resolver
    ) -> None:
        self._statements = statements
        self._functions = functions
        self._resolve = resolve
        self._visited: set[Name] = set()

    def of_expression(self, tokens: list[Token]) -> int | None:
        if tokens[:1] == [("int",)] and tokens[-1] == _CALL:
            return self.of_expression(tokens[1:-1])
        if len(tokens) >= 2 and tokens[-1] == "%":
            return _as_size(tokens[-2], self._resolve)
        if len(tokens) == 1 and isinstance(tokens[0], tuple) and tokens[0] not in self._visited:
            self._visited.add(tokens[0])
            return self._of_variable(tokens[0])
        return None

    def _of_variable(self, index: Name) -> int | None:
        # An attribute is the same in every method, but a local variable is not.
        for statements in self._functions if index[0] == SELF else [self._statements]:
            for place, statement in enumerate(statements):
                if statement.target == index:
                    size = self.of_expression(statement.tokens)
                else:
                    size = self._of_reset(index, statement, statements[place + 1 :])
                if size:
                    return size
        return None

    def _of_reset(self, index: Name, test: _Statement, later: list[_Statement]) -> int | None:
        """The size in `if index >= size: index = 0`, also when it is written as one expression."""
        if test.jumps_to is None or test.tokens[-1:] != [_COMPARISON] or index not in test.tokens:
            return None
        following = later[:_STATEMENTS_BEFORE_A_RESET]
        has_a_zero = any(step.tokens == [0] and step.target in (index, None) for step in following)
        if not has_a_zero or not any(step.target == index for step in following):
            return None
        sizes = [_as_size(token, self._resolve) for token in test.tokens if token != index]
        known_sizes = [size for size in sizes if size]
        return known_sizes[0] if len(known_sizes) == 1 else None
