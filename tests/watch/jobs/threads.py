"""A second thread makes garbage that only it may finalize, while the main thread is awake as well."""

import gc
import sqlite3
import threading

import pace

effects = {}


def record_runs():
    database = sqlite3.connect(":memory:")
    database.execute("create table finished(number)")

    class Run:
        def __init__(self):
            self.itself = self

        def __del__(self):
            database.execute("insert into finished values (1)")

    runs = 0
    pause = threading.Event()
    while not pace.is_time_to_stop():
        Run()
        runs += 1
        if runs % 50 == 0:
            gc.collect()
        pause.wait(0.005)
    gc.collect()
    effects["rows_lost"] = runs - database.execute("select count(*) from finished").fetchone()[0]


gc.set_threshold(10**8)  # so that alone, only that thread collects
recorder = threading.Thread(target=record_runs)
recorder.start()
for _ in pace.rounds():
    pass
recorder.join()
pace.report(**effects)
