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
    samples = [(np.full((128, 128, 3), index % 256, np.uint8), index) for index in range(256)]
    DatasetWriter(PATH, fields, num_workers=1).from_indexed_dataset(samples)


def make_loader(device):
    write_dataset()
    pipeline = [SimpleRGBImageDecoder(), ToTensor(), ToDevice(torch.device(device))]
    return Loader(PATH, batch_size=32, num_workers=1, os_cache=True, pipelines={"image": pipeline})


def reported(device="cpu"):
    loader = make_loader(device)
    while True:
        for _batch in loader:
            break
        yield


def full_epoch(device="cpu"):
    loader = make_loader(device)
    while True:
        for _batch in loader:
            pass
        yield


def close(device="cpu"):
    loader = make_loader(device)
    while True:
        batches = iter(loader)
        next(batches)
        batches.close()
        yield


def context_manager(device="cpu"):
    loader = make_loader(device)
    while True:
        with closing(iter(loader)) as batches:
            for _batch in batches:
                break
        yield


def tqdm_break(device="cpu"):
    loader = make_loader(device)
    while True:
        for _batch in tqdm.tqdm(loader):
            break
        yield


def tqdm_auto(device="cpu"):
    loader = make_loader(device)
    while True:
        for _batch in tqdm.auto.tqdm(loader):
            pass
        yield


def close_near_end(device="cpu"):
    loader = make_loader(device)
    while True:
        batches = iter(loader)
        for _ in range(len(loader) - loader.batches_ahead):
            next(batches)
        batches.close()
        yield
