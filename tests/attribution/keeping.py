"""Workloads whose memory is not lost. Each function's name says where the pointers to it are."""

import ctypes
import itertools
import mmap
import os
import struct

import numpy as np

library = ctypes.CDLL(os.environ["KEEPING_LIBRARY"])
library.allocate.restype = library.new_container.restype = ctypes.c_void_p
library.add_to.argtypes = [ctypes.c_void_p]
arrays, texts, addresses = [], [], []
records = np.zeros(100_000, dtype=[("action", "i4"), ("observation", "O")])
grid = np.empty(1, dtype=object)
grid[0] = []
table = np.zeros(100_000, np.uint64)
shared = mmap.mmap(-1, 1_000_000)
container = library.new_container()


def list_of_arrays(step):
    arrays.append(np.ones(500))


def list_of_bytes(step):
    texts.append(bytes(4000))


def list_of_addresses(step):
    addresses.append(library.allocate())


def packed_records(step):
    records["observation"][2 * step] = bytes(4000)  # the pointers of the odd records are aligned


def list_in_an_array(step):
    grid[0].append(np.ones(500))


def array_of_addresses(step):
    table[step] = library.allocate()


def shared_mapping(step):
    struct.pack_into("P", shared, 8 * step, library.allocate())


def static_list(step):
    library.add_to_static_list()


def native_container(step):
    library.add_to(container)


def nowhere(step):
    library.allocate()


def each_place():
    in_python = (list_of_arrays, list_of_bytes, list_of_addresses, packed_records, list_in_an_array)
    places = (*in_python, array_of_addresses, shared_mapping, static_list, native_container, nowhere)
    for step in itertools.count():
        for place in places:
            place(step)
        yield
