"""Opens a gRPC channel for each job and closes it afterwards. The channel does not have to connect."""

import asyncio
import socket
from typing import Iterator

import grpc


async def open_and_close(address: str) -> None:
    async with grpc.aio.insecure_channel(address) as channel:
        assert channel.get_state() is grpc.ChannelConnectivity.IDLE


def run_jobs(keep_one_open: bool) -> Iterator[None]:
    loop = asyncio.new_event_loop()
    asyncio.set_event_loop(loop)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"127.0.0.1:{listener.getsockname()[1]}"
        spare = grpc.aio.insecure_channel(address) if keep_one_open else None
        try:
            while True:
                loop.run_until_complete(open_and_close(address))
                yield
        finally:
            if spare:
                loop.run_until_complete(spare.close())


def reported() -> Iterator[None]:
    yield from run_jobs(keep_one_open=False)


def one_kept_open() -> Iterator[None]:
    yield from run_jobs(keep_one_open=True)
