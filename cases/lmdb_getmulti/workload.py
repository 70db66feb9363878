"""Reads a batch of fixed-size records from LMDB in one call."""

import lmdb

VALUE_BYTES = 64
KEYS = [b"%08d" % index for index in range(32)]


def open_database():
    env = lmdb.open("features.lmdb", max_dbs=1, sync=False)
    db = env.open_db(b"features", dupsort=True, dupfixed=True)
    with env.begin(db, write=True) as txn:
        for key in KEYS:
            txn.put(key, bytes(VALUE_BYTES))
    return env, db


def read_batches(keyfixed):
    env, db = open_database()
    with env, env.begin(db) as txn, txn.cursor() as cursor:
        while True:
            batch = cursor.getmulti(KEYS, dupdata=True, dupfixed_bytes=VALUE_BYTES, keyfixed=keyfixed)
            assert len(batch) > 0
            yield


def reported():
    yield from read_batches(keyfixed=True)


def as_list():
    yield from read_batches(keyfixed=False)
