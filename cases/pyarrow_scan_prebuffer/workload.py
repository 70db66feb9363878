"""Streams one column of a large Parquet file batch by batch, and keeps nothing."""

from typing import Iterator

import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq

# A pass frees its buffers when it ends, so it has to outlast the measurement, as on a large file.
ROW_GROUPS = 6000
ROWS = 1536  # 12 KiB for each column of a row group


def write_file() -> str:
    values = pa.array(range(ROWS), pa.int64())
    group = pa.table({"token": values, "position": values})
    with pq.ParquetWriter("shard.parquet", group.schema, compression="none", use_dictionary=False) as file:
        for _ in range(ROW_GROUPS):
            file.write_table(group)
    return "shard.parquet"


def scan(options: ds.ParquetFragmentScanOptions) -> Iterator[None]:
    dataset = ds.dataset(write_file())
    while True:
        for _ in dataset.to_batches(
            columns=["token"],
            batch_readahead=0,
            fragment_readahead=0,
            use_threads=False,
            fragment_scan_options=options,
        ):
            yield


def reported() -> Iterator[None]:
    yield from scan(ds.ParquetFragmentScanOptions())


def no_pre_buffer() -> Iterator[None]:
    yield from scan(ds.ParquetFragmentScanOptions(pre_buffer=False))
