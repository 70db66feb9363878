"""Polls a path that a model server does not have, as a misconfigured health check does."""

import asyncio
import socket
from typing import Awaitable, Callable, Iterator

import aiohttp
from aiohttp import web

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]


@web.middleware
async def pass_on(request: web.Request, handler: Handler) -> web.StreamResponse:
    return await handler(request)


async def not_found(request: web.Request) -> web.Response:
    raise web.HTTPNotFound


async def serve(runner: web.AppRunner) -> aiohttp.ClientSession:
    listener = socket.socket()
    listener.bind(("127.0.0.1", 0))
    await runner.setup()
    await web.SockSite(runner, listener).start()
    return aiohttp.ClientSession(f"http://127.0.0.1:{listener.getsockname()[1]}")


async def status_of(session: aiohttp.ClientSession, path: str) -> int:
    async with session.get(path) as response:
        await response.read()
        return response.status


def poll(app: web.Application) -> Iterator[None]:
    loop = asyncio.new_event_loop()
    runner = web.AppRunner(app, access_log=None)
    session = loop.run_until_complete(serve(runner))
    try:
        while True:
            assert loop.run_until_complete(status_of(session, "/health")) == 404
            yield
    finally:
        loop.run_until_complete(session.close())
        loop.run_until_complete(runner.cleanup())
        loop.close()


def reported() -> Iterator[None]:
    yield from poll(web.Application(middlewares=[pass_on]))


def catch_all_route() -> Iterator[None]:
    app = web.Application(middlewares=[pass_on])
    app.router.add_route("*", "/{path:.*}", not_found)
    yield from poll(app)
