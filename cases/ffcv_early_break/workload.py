"""Leaves an FFCV loader's loop before the end of the epoch, in several ways."""

from contextlib import closing

import numpy as np
import torch
import tqdm.auto
from ffcv.fields import IntField, RGBImageField
from ffcv.fields.decoders import SimpleRGBImageDecoder
from ffcv.loader import Loader
from ffcv.transforms import ToDevice, ToTensor
from ffcv.writer import DatasetWriter

PATH = "images.beton"


def write_dataset():
    # Raw images: decoding JPEGs has a small leak of its own, which would spoil the controls.
    fields = {"image": RGBImageField(write_mode="raw"), "label": IntField()}
    samples = [(np.full((128, 128, 3), index % 256, np.uint8), index) for index in range(512)]
    DatasetWriter(PATH, fields, num_workers=1).from_indexed_dataset(samples)


def make_loader(*transforms):
    write_dataset()
    pipeline = [SimpleRGBImageDecoder(), ToTensor(), *transforms]
    return Loader(PATH, batch_size=32, num_workers=1, os_cache=True, pipelines={"image": pipeline})


def break_early(loader):
    while True:
        for _batch in loader:
            break
        yield


def finish_epochs(loader):
    while True:
        for _batch in loader:
            pass
        yield


def reported():
    yield from break_early(make_loader())


def full_epoch():
    yield from finish_epochs(make_loader())


def close():
    loader = make_loader()
    while True:
        batches = iter(loader)
        next(batches)
        batches.close()
        yield


def context_manager():
    loader = make_loader()
    while True:
        with closing(iter(loader)) as batches:
            for _batch in batches:
                break
        yield


def tqdm_break():
    loader = make_loader()
    while True:
        for _batch in tqdm.tqdm(loader):
            break
        yield


def tqdm_auto():
    loader = make_loader()
    while True:
        for _batch in tqdm.auto.tqdm(loader):
            pass
        yield


def close_near_end():
    loader = make_loader()
    while True:
        batches = iter(loader)
        for _ in range(len(loader) - loader.batches_ahead):
            next(batches)
        batches.close()
        yield


def to_device(device="cuda"):
    yield from break_early(make_loader(ToDevice(torch.device(device))))


def to_device_full_epoch(device="cuda"):
    yield from finish_epochs(make_loader(ToDevice(torch.device(device))))
