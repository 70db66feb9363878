"""Looks up a key in a map field of a message that lives as long as the process."""

from typing import Iterator, Mapping

from google.protobuf.struct_pb2 import Struct, Value

KEY = "pipeline/read_records/decode_and_resize/output_collection"
LOOKUPS = 100


def parse_settings() -> Struct:
    settings = Struct()
    settings.fields[KEY].number_value = 1
    return Struct.FromString(settings.SerializeToString())


def look_up(fields: Mapping[str, Value]) -> Iterator[None]:
    while True:
        for _ in range(LOOKUPS):
            assert fields[KEY].number_value == 1
        yield


def reported() -> Iterator[None]:
    yield from look_up(parse_settings().fields)


def copied_to_dict() -> Iterator[None]:
    yield from look_up(dict(parse_settings().fields))
