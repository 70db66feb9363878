"""A new Petastorm reader each epoch, with a torchvision transform in its worker thread."""

# torch comes first: conda-forge's build needs its own C++ runtime, not the one that pyarrow would load.
import torch  # isort: skip

import ctypes
import gc
import json
import pickle
from pathlib import Path
from typing import Any, Callable, Dict, Iterator, Optional

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from petastorm import TransformSpec, make_reader
from petastorm.codecs import CompressedImageCodec
from petastorm.etl.dataset_metadata import ROW_GROUPS_PER_FILE_KEY, UNISCHEMA_KEY
from petastorm.pytorch import DataLoader
from petastorm.reader import Reader
from petastorm.unischema import Unischema, UnischemaField
from torchvision import transforms

ROW_GROUPS = 2
ROWS_PER_GROUP = 150
SIDE = 299  # as a float tensor, an image takes just over 1 MiB
ATTEMPTS = 20

IMAGE = UnischemaField("image", np.uint8, (SIDE, SIDE, 3), CompressedImageCodec("jpeg"), False)
LABEL = UnischemaField("label", np.int64, (), None, False)
NORMALISE = transforms.Compose([transforms.ToTensor(), transforms.Normalize([0.5] * 3, [0.25] * 3)])


def write_dataset() -> str:
    """Writes what `materialize_dataset` would, with no Spark."""
    folder = Path("dataset").resolve()
    folder.mkdir()
    labels = list(range(ROW_GROUPS * ROWS_PER_GROUP))
    images = [bytes(IMAGE.codec.encode(IMAGE, np.full(IMAGE.shape, n % 256, np.uint8))) for n in labels]
    table = pa.table({"image": images, "label": labels})
    pq.write_table(table, str(folder / "part.parquet"), row_group_size=ROWS_PER_GROUP)
    metadata = {
        UNISCHEMA_KEY: pickle.dumps(Unischema("Images", [IMAGE, LABEL])),
        ROW_GROUPS_PER_FILE_KEY: json.dumps({"part.parquet": ROW_GROUPS}),
    }
    pq.write_metadata(table.schema.with_metadata(metadata), str(folder / "_common_metadata"))
    return f"file://{folder}"


def to_tensor(row: Dict[str, Any]) -> Dict[str, Any]:
    return {"image": NORMALISE(row["image"]), "label": torch.tensor(row["label"])}


def unchanged(row: Dict[str, Any]) -> Dict[str, Any]:
    return row


def count_shuffled(reader: Reader) -> int:
    return sum(len(batch["label"]) for batch in DataLoader(reader, shuffling_queue_capacity=10))


def count_batched(reader: Reader) -> int:
    return sum(len(batch["label"]) for batch in DataLoader(reader))


def count_rows(reader: Reader) -> int:
    return sum(1 for _ in reader)


def read_epoch(url: str, transform: Optional[Callable], count: Callable[[Reader], int]) -> None:
    """0.13.1 sometimes ends an epoch before its first row. Such an epoch did no work, so it is repeated."""
    spec = TransformSpec(transform) if transform else None
    for _ in range(ATTEMPTS):
        with make_reader(
            url, num_epochs=1, workers_count=1, results_queue_size=1, transform_spec=spec
        ) as reader:
            rows = count(reader)
        if rows == ROW_GROUPS * ROWS_PER_GROUP:
            return
    raise RuntimeError(f"{ATTEMPTS} epochs in a row lost rows; the last one returned {rows}")


def epochs(transform: Optional[Callable], count: Callable[[Reader], int]) -> Iterator[None]:
    url = write_dataset()
    while True:
        read_epoch(url, transform, count)
        yield


def reported() -> Iterator[None]:
    yield from epochs(to_tensor, count_shuffled)


def no_transform() -> Iterator[None]:
    yield from epochs(None, count_batched)


def noop_transform() -> Iterator[None]:
    yield from epochs(unchanged, count_batched)


def no_shuffling_queue() -> Iterator[None]:
    yield from epochs(to_tensor, count_batched)


def reader_only() -> Iterator[None]:
    yield from epochs(to_tensor, count_rows)


def collect_each_epoch() -> Iterator[None]:
    for _ in epochs(to_tensor, count_batched):
        gc.collect()
        yield


def trim_each_epoch() -> Iterator[None]:
    libc = ctypes.CDLL("libc.so.6")
    for _ in epochs(to_tensor, count_batched):
        libc.malloc_trim(0)
        yield


def training(device: str = "cuda") -> Iterator[None]:
    """The reporter's whole epoch, in batches of one: a shuffled reader to train, then another to test."""
    url = write_dataset()
    model = torch.nn.Sequential(
        torch.nn.Conv2d(3, 4, 8, stride=8),
        torch.nn.AdaptiveAvgPool2d(1),
        torch.nn.Flatten(),
        torch.nn.Linear(4, ROW_GROUPS * ROWS_PER_GROUP),
    ).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

    def loss_of(batch: Dict[str, torch.Tensor]) -> torch.Tensor:
        return torch.nn.functional.cross_entropy(model(batch["image"].to(device)), batch["label"].to(device))

    def train(reader: Reader) -> int:
        rows = 0
        for batch in DataLoader(reader, shuffling_queue_capacity=10):
            optimizer.zero_grad()
            loss_of(batch).backward()
            optimizer.step()
            rows += len(batch["label"])
        return rows

    def test(reader: Reader) -> int:
        with torch.no_grad():
            return len([loss_of(batch).item() for batch in DataLoader(reader)])

    while True:
        read_epoch(url, to_tensor, train)
        read_epoch(url, to_tensor, test)
        yield
