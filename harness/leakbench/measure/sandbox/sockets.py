"""Which addresses a sandboxed run may use: those of its own servers, and that of its supervisor."""

import ipaddress
import os
import socket
import struct
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path

from leakbench.measure.sandbox import processes
from leakbench.measure.sandbox.call import Call, Refused, RefusedQuietly
from leakbench.measure.sandbox.files import Files, absolute

CALLS = ("socket", "bind", "connect", "sendto", "sendmsg", "sendmmsg")
# C libraries ask these for users, host names and UUIDs, and do the work themselves if there is no answer.
_OPTIONAL_SERVICES = (
    "/run/nscd/",
    "/run/systemd/userdb/",
    "/run/systemd/resolve/",
    "/var/lib/sss/",
    "/run/uuidd/",
)
_LONGEST_ADDRESS = 128
_MESSAGE_START = struct.Struct("PI")  # of struct msghdr: the address and its length
_MESSAGE_BYTES = 64  # of struct mmsghdr
_SOCKET_TYPE_MASK = 0xF
_LISTENING = "0A"


class Sockets:
    def __init__(self, files: Files, supervisor: str) -> None:
        self._files = files
        self._supervisor = supervisor

    def check(self, call: Call) -> None:
        if call.name == "socket":
            _check_kind(call.integer(0), call.integer(1) & _SOCKET_TYPE_MASK, call.integer(2))
            return
        for pointer, length in _addresses(call):
            if pointer and length:
                self._check_address(call, call.memory(pointer, min(length, _LONGEST_ADDRESS)))

    def _check_address(self, call: Call, address: bytes) -> None:
        (family,) = struct.unpack_from("H", address)
        if family == socket.AF_UNIX:
            self._check_unix(call, os.fsdecode(address[2:]))
        elif family in (socket.AF_INET, socket.AF_INET6):
            _check_internet(call, _host(family, address), int.from_bytes(address[2:4], "big"))
        elif family == socket.AF_NETLINK and (call.name == "bind" or not any(address[4:12])):
            pass  # it asks the kernel about the machine's interfaces
        elif family == socket.AF_UNSPEC and call.name == "connect":
            pass  # this disconnects
        else:
            raise Refused(f"use an address of family {family}")

    def _check_unix(self, call: Call, name: str) -> None:
        if name and not name.startswith("\0"):
            path = os.path.realpath(absolute(call, name.partition("\0")[0]))
            if path.startswith(_OPTIONAL_SERVICES):
                raise RefusedQuietly
            self._files.check_change(path, "use the socket", creates=call.name == "bind")
        elif call.name != "bind" and name != self._supervisor:
            listed = name.replace("\0", "@")
            servers = {row[6] for row in _table("unix", columns=8) if row[7:] == [listed]}
            # Connections that the server has accepted are listed under its name too, and come and go.
            if servers.isdisjoint(_own_sockets(call)):
                raise Refused(f"use the socket {listed}")


def _check_kind(family: int, kind: int, protocol: int) -> None:
    is_tcp = kind == socket.SOCK_STREAM and protocol in (0, socket.IPPROTO_TCP)
    is_udp = kind == socket.SOCK_DGRAM and protocol in (0, socket.IPPROTO_UDP)
    if family in (socket.AF_INET, socket.AF_INET6) and (is_tcp or is_udp):
        return
    if family == socket.AF_UNIX or (family == socket.AF_NETLINK and protocol == socket.NETLINK_ROUTE):
        return
    raise Refused(f"open a socket of family {family} and protocol {protocol}")


def _addresses(call: Call) -> Iterator[tuple[int, int]]:
    """Where each address lies in the caller's memory, and its length."""
    if call.name in ("bind", "connect"):
        yield call.arguments[1], call.integer(2)
    elif call.name == "sendto":
        yield call.arguments[4], call.integer(5)
    else:
        for index in range(call.integer(2) if call.name == "sendmmsg" else 1):
            start = call.memory(call.arguments[1] + index * _MESSAGE_BYTES, _MESSAGE_START.size)
            yield _MESSAGE_START.unpack(start)


def _host(family: int, address: bytes) -> ipaddress.IPv4Address | ipaddress.IPv6Address:
    if family == socket.AF_INET:
        return ipaddress.IPv4Address(address[4:8])
    host = ipaddress.IPv6Address(address[8:24])
    return host.ipv4_mapped or host


def _check_internet(call: Call, host: ipaddress.IPv4Address | ipaddress.IPv6Address, port: int) -> None:
    is_local = host.is_loopback or host.is_unspecified
    if is_local and port == 0:  # the kernel picks a free port, and nothing listens on port 0
        return
    servers = _servers_on(port)
    if call.name == "bind":
        if not (host.is_loopback and _are_own(call, servers)):
            raise Refused(f"listen on {host} port {port}")
    elif not (is_local and servers and _are_own(call, servers)):
        raise Refused(f"reach {host} port {port}")


def _servers_on(port: int) -> set[str]:
    """The inodes of the sockets that receive on this port, at any of the machine's addresses."""
    listening = [row for row in _table("tcp") + _table("tcp6") if row[3] == _LISTENING]
    return {row[9] for row in listening + _table("udp") + _table("udp6") if row[1].endswith(f":{port:04X}")}


def _table(name: str, columns: int = 11) -> list[list[str]]:
    try:
        lines = os.fsdecode(Path("/proc/net", name).read_bytes()).split("\n")
    except FileNotFoundError:  # a kernel without IPv6
        return []
    return [line.split(maxsplit=columns - 1) for line in lines[1:] if line]


def _are_own(call: Call, inodes: set[str]) -> bool:
    unseen = set(inodes)
    for inode in _own_sockets(call):
        unseen.discard(inode)
        if not unseen:
            break
    return not unseen


def _own_sockets(call: Call) -> Iterator[str]:
    """The caller's come first, since it usually holds the server too."""
    for pid in chain([call.thread], processes.own_pids()):
        with suppress(OSError):  # it has ended
            for descriptor in os.listdir(f"/proc/{pid}/fd"):
                with suppress(OSError):  # it has been closed
                    target = os.readlink(f"/proc/{pid}/fd/{descriptor}")
                    if target.startswith("socket:["):
                        yield target.removeprefix("socket:[").removesuffix("]")
