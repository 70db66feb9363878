"""An LMDB dataset behind a torch DataLoader, with one read transaction an item."""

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


def read_image(env, key):
    with env.begin(write=False) as txn:
        return np.frombuffer(txn.get(key), np.uint8).copy()


class OpenedInInit(Dataset):
    """Forked workers inherit the environment."""

    def __init__(self, count):
        self.count = count
        self.env = open_database()

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        return read_image(self.env, key_of(index))


class OpenedInWorker(Dataset):
    """Each worker opens its own environment, at its first item."""

    def __init__(self, count, key_at=key_of):
        self.count = count
        self.key_at = key_at
        self.env = None

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        if self.env is None:
            self.env = open_database()
        return read_image(self.env, self.key_at(index))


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
    yield from train(OpenedInInit(write_database()), device)


def open_in_worker(device="cpu"):
    yield from train(OpenedInWorker(write_database()), device)


def no_workers(device="cpu"):
    yield from train(OpenedInInit(write_database()), device, workers=0)


def key_list(device="cpu"):
    count = write_database(count=500_000, item_bytes=16)
    with open_database() as env, env.begin() as txn:
        keys = list(txn.cursor().iternext(values=False))
    yield from train(OpenedInWorker(count, keys.__getitem__), device)
