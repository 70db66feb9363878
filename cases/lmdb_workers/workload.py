"""An LMDB dataset behind a torch DataLoader, with one read transaction per item."""

import lmdb
import numpy as np
from torch.utils.data import DataLoader, Dataset, RandomSampler

PATH = "images.lmdb"


def key_of(index):
    return b"train/images/%012d.png" % index


def write_database(count=32_768, item_bytes=3 * 32 * 32):
    items = ((key_of(index), bytes([index % 256]) * item_bytes) for index in range(count))
    with lmdb.open(PATH, map_size=2**30, sync=False) as env, env.begin(write=True) as txn:
        txn.cursor().putmulti(items, append=True)
    return count


def open_database():
    return lmdb.open(PATH, readonly=True, lock=False, readahead=False)


class Images(Dataset):
    """Forked workers inherit `env`. Without one, each worker opens its own at its first item."""

    def __init__(self, count, env=None, key_at=key_of):
        self.count, self.env, self.key_at = count, env, key_at

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        if self.env is None:
            self.env = open_database()
        # Each transaction is kept until the next begins. After a fork, lmdb 1.7 and 1.8 write to
        # the previous one even if it was freed, which now and then corrupts a worker.
        with self.env.begin(write=False) as self.txn:
            return np.frombuffer(self.txn.get(self.key_at(index)), np.uint8).copy()


def train(dataset, device, workers=2):
    # One long epoch, as with a real dataset: workers that restart give everything back.
    sampler = RandomSampler(dataset, replacement=True, num_samples=10**9)
    context = "fork" if workers else None
    for images in DataLoader(
        dataset, 32, sampler=sampler, num_workers=workers, multiprocessing_context=context
    ):
        images.to(device)
        yield


def reported(device="cpu"):
    yield from train(Images(write_database(), open_database()), device)


def open_in_worker(device="cpu"):
    yield from train(Images(write_database()), device)


def no_workers(device="cpu"):
    yield from train(Images(write_database(), open_database()), device, workers=0)


def key_list(device="cpu"):
    count = write_database(count=500_000, item_bytes=16)
    with open_database() as env, env.begin() as txn:
        keys = list(txn.cursor().iternext(values=False))
    yield from train(Images(count, key_at=keys.__getitem__), device)
