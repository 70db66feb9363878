"""How leakbench asks a measured process something. leakbench_agent/wire.py is the other end.

Each kind of request is a subclass of `Request`, written beside the code that sends it.
"""

import marshal
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar, get_args

import msgspec
from msgspec import Struct

Reply = TypeVar("Reply")

_MARSHAL_VERSION = 2  # every Python reads and writes it alike


class Request(Struct, Generic[Reply], frozen=True):
    """Its fields are the arguments of a function in the measured process, which returns a `Reply`."""

    handler: ClassVar[str]  # the name under which that process knows the function

    def encoded(self, serial: int) -> bytes:
        return marshal.dumps((serial, self.handler, msgspec.to_builtins(self)), _MARSHAL_VERSION)

    def typed(self, returned: object) -> Reply:
        (reply_type,) = get_args(self.__orig_bases__[0])  # type: ignore[attr-defined]
        reply: Reply = msgspec.convert(returned, reply_type)
        return reply


class Message(NamedTuple):
    """What a process sends."""

    serial: int | None  # of the request. None in a greeting
    returned: Any  # in a greeting, its pid
    failure: str

    @classmethod
    def decode(cls, data: bytes) -> "Message | None":
        """None if the process has hung up, or if its workload wrote to the descriptor."""
        try:
            return cls(*marshal.loads(data))
        except (EOFError, ValueError, TypeError):
            return None
