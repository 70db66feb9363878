"""asyncio, with sockets and with signals that it handles or waits for. It ends by a signal of its own."""

import asyncio
import os
import signal

import pace

replies, children, missed = set(), [], set()


async def echo(reader, writer):
    writer.write(await reader.readline())
    writer.close()


async def main():
    loop, handled = asyncio.get_running_loop(), asyncio.Event()
    loop.add_signal_handler(signal.SIGUSR1, handled.set)
    loop.add_signal_handler(signal.SIGCHLD, children.append, "ended")
    server = await asyncio.start_unix_server(echo, "socket")
    while not pace.is_time_to_stop():
        pace.leak()
        reader, writer = await asyncio.open_unix_connection("socket")
        writer.write(b"hello\n")
        replies.add((await reader.read()).decode())
        writer.close()
        os.kill(os.getpid(), signal.SIGUSR1)
        await handled.wait()
        handled.clear()
        # A thread that does not block these would be given them, and the whole process would die.
        for number in awaited:
            os.kill(os.getpid(), number)
            if signal.sigtimedwait([number], 10) is None:
                missed.add(number)
        await asyncio.sleep(0.005)
    server.close()


awaited = [signal.SIGUSR2, signal.SIGRTMIN]
signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
asyncio.run(main())
pace.report(replies=replies, children=children, missed=missed)
os.kill(os.getpid(), signal.SIGTERM)
