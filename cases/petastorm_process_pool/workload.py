"""Reads large rows through Petastorm's process pool, and keeps none of them."""

import json
import pickle
from pathlib import Path
from typing import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from petastorm import make_reader
from petastorm.codecs import NdarrayCodec
from petastorm.etl.dataset_metadata import ROW_GROUPS_PER_FILE_KEY, UNISCHEMA_KEY
from petastorm.unischema import Unischema, UnischemaField

ROWS = 8
FRAME = UnischemaField("frame", np.uint8, (512, 512, 3), NdarrayCodec(), False)


def write_dataset() -> str:
    """Writes what `materialize_dataset` would, with no Spark. Each row is a row group."""
    folder = Path("dataset").resolve()
    folder.mkdir()
    frames = [bytes(FRAME.codec.encode(FRAME, np.full(FRAME.shape, n, np.uint8))) for n in range(ROWS)]
    table = pa.table({"frame": frames})
    pq.write_table(table, str(folder / "part.parquet"), row_group_size=1)
    metadata = {
        UNISCHEMA_KEY: pickle.dumps(Unischema("Frames", [FRAME])),
        ROW_GROUPS_PER_FILE_KEY: json.dumps({"part.parquet": ROWS}),
    }
    pq.write_metadata(table.schema.with_metadata(metadata), str(folder / "_common_metadata"))
    return f"file://{folder}"


def read_rows(pool: str) -> Iterator[None]:
    with make_reader(write_dataset(), reader_pool_type=pool, workers_count=1, num_epochs=None) as reader:
        for _ in reader:
            yield


def reported() -> Iterator[None]:
    yield from read_rows("process")


def thread_pool() -> Iterator[None]:
    yield from read_rows("thread")
