"""Workloads that lose an object of a kind that other code has just freed."""

import ctypes
import multiprocessing

lose = ctypes.pythonapi.Py_IncRef
lose.argtypes, lose.restype = [ctypes.py_object], None


def churn(seed):
    return len([({"a": seed}, [seed], (seed, seed, seed, seed, seed), seed + 0.5) for _ in range(3)])


def lose_dict():
    lose(churn(1) and {})


def lose_list():
    lose(churn(1) and [])


def lose_tuple(seed=1):
    lose(churn(1) and (seed, seed, seed, seed, seed))


def lose_float(seed=1):
    lose(churn(1) + 0.25 * seed)


def each_kind():
    lose_dict()
    lose_list()
    lose_tuple()
    lose_float()


def payload():
    return bytes(50_000)


def lose_owner():
    lose([payload()])


def serve(pipe):
    while pipe.recv():
        lose_dict()
        pipe.send(True)


def in_worker():
    ours, theirs = multiprocessing.Pipe()
    multiprocessing.get_context("fork").Process(target=serve, args=(theirs,), daemon=True).start()
    while True:
        ours.send(True)
        ours.recv()
        yield
