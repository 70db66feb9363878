"""Loads a workload, and turns any kind of function into one generator of steps.

repro.py gets a copy of `steps_of` or `async_steps_of`.
"""

from __future__ import annotations

import contextlib
import inspect
import os
import sys
import warnings
from types import CoroutineType, ModuleType

TYPE_CHECKING = False  # importing typing would add to every run
if TYPE_CHECKING:
    from collections.abc import Callable, Generator
    from typing import Any

notes: list[str] = []  # what the reader of the verdict should know about the workload
asynchronous = False
running: list[object] = []  # the file, and any generator whose variables a census starts from


class Unusable(Exception):
    """The function cannot serve as a workload."""


def steps_of(call: Any) -> Any:
    """One call is a step, unless it returns a generator."""
    first = call()
    if inspect.isgenerator(first):
        yield from first
        return
    del first
    while True:
        yield
        call()


def async_steps_of(call: Any) -> Any:
    """Runs all steps in one task, so that `async with` can span them. The event loop stops after each."""
    import asyncio

    async def end_step() -> None:
        loop.stop()
        await asyncio.sleep(0)

    async def run(value: Any) -> None:
        while True:
            while inspect.isawaitable(value):
                value = await value
            if inspect.isasyncgen(value) or inspect.isgenerator(value):
                break
            await end_step()
            value = call()
        if inspect.isgenerator(value):
            with contextlib.closing(value):
                for _ in value:
                    await end_step()
            return
        try:
            async for _ in value:
                await end_step()
        finally:
            await value.aclose()

    first = call()
    loop = first.get_loop() if asyncio.isfuture(first) else asyncio.new_event_loop()
    asyncio.set_event_loop(loop)
    task = loop.create_task(run(first))
    del first
    task.add_done_callback(lambda _: loop.stop())
    loop.run_forever()
    try:
        while not task.done():
            yield
            loop.run_forever()
    except GeneratorExit:
        task.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            loop.run_until_complete(task)
    else:
        task.result()


def _load(file: str) -> ModuleType:
    # As for a script, its folder comes first: for its neighbours, and so that spawned workers find it.
    sys.path.insert(0, os.path.dirname(file))
    sys.argv = [file]
    name = os.path.splitext(os.path.basename(file))[0]
    module = ModuleType("workload_" + name if name in sys.modules else name)
    module.__file__ = file
    sys.modules[module.__name__] = module
    with open(file, "rb") as source:
        code = compile(source.read(), file, "exec", dont_inherit=True)
    exec(code, module.__dict__)
    return module


def _find(module: ModuleType, name: str) -> Callable[..., object]:
    function: Callable[..., object] | None = getattr(module, name, None)
    if function is None or not callable(function):
        own = [
            key
            for key, value in vars(module).items()
            if inspect.isfunction(value) and value.__module__ == module.__name__
        ]
        hint = "Choose from: {}.".format(", ".join(own)) if own else "Define one."
        raise Unusable(f"{module.__file__} has no function {name!r}. {hint}")
    return function


def _check_returned(function: str, value: object) -> object:
    """A value that would do its work only later is dropped, and a clean verdict must not hide that."""
    kind = type(value)
    if kind.__name__.endswith("GeneratorContextManager"):
        raise Unusable(f"{function} is a context manager, so its body would never run. Remove the decorator.")
    is_lazy = hasattr(kind, "__next__") or hasattr(kind, "__anext__") or inspect.isfunction(value)
    if is_lazy and not (inspect.isgenerator(value) or inspect.isasyncgen(value)):
        notes.append(
            f"{function} returns an object of type {kind.__name__}, which was dropped without being run. "
            "If that object does the work, call it or loop over it in the function."
        )
    return value


def _watch_for_unawaited(file: str) -> list[str]:
    """The returned list gains the first coroutine of the workload's own that is dropped unstarted."""
    dropped: list[str] = []
    warn = warnings._warn_unawaited_coroutine  # type: ignore[attr-defined]

    def record(coroutine: CoroutineType[Any, Any, Any]) -> None:
        if coroutine.cr_code.co_filename == file and not dropped:
            dropped.append(coroutine.__name__)
        warn(coroutine)

    warnings._warn_unawaited_coroutine = record  # type: ignore[attr-defined]
    return dropped


def steps(file: str, function: str, device: str) -> Generator[None, None, None]:
    global asynchronous
    dropped = _watch_for_unawaited(file)
    workload = _find(_load(file), function)
    signature = inspect.signature(workload)
    arguments = {"device": device} if "device" in signature.parameters else {}
    try:
        signature.bind(**arguments)
    except TypeError as error:
        raise Unusable(f"{function} cannot be called: {error}. Give its arguments defaults.") from None
    first = [_check_returned(function, workload(**arguments))]
    running[:] = [file, *filter(lambda value: inspect.isgenerator(value) or inspect.isasyncgen(value), first)]
    asynchronous = inspect.isawaitable(first[0]) or inspect.isasyncgen(first[0])
    source = (async_steps_of if asynchronous else steps_of)(
        lambda: first.pop() if first else workload(**arguments)
    )
    running.append(source)
    try:
        for _ in source:
            if dropped:
                raise Unusable(
                    f"{dropped[0]}() is never awaited, so its body would never run. "
                    f"Make {function} an `async def`, and await it there."
                )
            yield
    finally:
        source.close()
