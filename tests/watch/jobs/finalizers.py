"""Finalizers, weak reference callbacks and collections all belong on the job's only thread."""

import gc
import random
import sqlite3
import sys
import threading
import weakref

import pace

database = sqlite3.connect(":memory:")
database.execute("create table finished(kind)")
collecting_threads, thresholds, references = set(), set(), set()
gc.callbacks.append(lambda phase, details: collecting_threads.add(threading.get_ident()))
gc.set_threshold(3, 5)  # so that nearly any allocation, on any thread, starts a collection


class Run:
    def __init__(self):
        self.itself = self
        references.add(weakref.ref(self, forget))

    def __del__(self):
        database.execute("insert into finished values ('finalizer')")


def forget(reference):
    references.discard(reference)
    database.execute("insert into finished values ('callback')")


random.seed(1)
twin, runs, same_numbers = random.Random(1), 0, True
for _ in pace.rounds():
    Run()
    runs += 1
    thresholds.add(gc.get_threshold()[:2])
    same_numbers &= random.random() == twin.random()
gc.collect()
pace.report(
    rows_lost=2 * runs - database.execute("select count(*) from finished").fetchone()[0],
    collected_elsewhere=collecting_threads != {threading.get_ident()},
    thresholds=thresholds,
    same_random_numbers=same_numbers,
    threads=threading.active_count(),
)
sys.exit(7)
