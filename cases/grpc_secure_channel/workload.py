"""Opens a TLS channel for each job and closes it afterwards. The channel does not have to connect."""

import asyncio
import socket
from typing import Iterator

import grpc

ROOTS = b"#" * 4096  # stands in for a few certificates, which gRPC parses only when it connects


async def open_and_close(address: str, credentials: grpc.ChannelCredentials) -> None:
    async with grpc.aio.secure_channel(address, credentials) as channel:
        assert channel.get_state() is grpc.ChannelConnectivity.IDLE


def reported() -> Iterator[None]:
    loop = asyncio.new_event_loop()
    asyncio.set_event_loop(loop)
    credentials = grpc.ssl_channel_credentials(ROOTS)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        while True:
            loop.run_until_complete(open_and_close(f"127.0.0.1:{listener.getsockname()[1]}", credentials))
            yield


def blocking_channel() -> Iterator[None]:
    credentials = grpc.ssl_channel_credentials(ROOTS)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        while True:
            with grpc.secure_channel(f"127.0.0.1:{listener.getsockname()[1]}", credentials) as channel:
                assert channel.unary_unary("/Models/Predict")
            yield
