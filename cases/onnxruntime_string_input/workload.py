"""Serves a model that takes text, with new strings in each request."""

import uuid
from typing import Any, Callable, Iterator, List

import numpy as np
import onnxruntime
from onnx import TensorProto, helper

TEXTS = 16


def start_session() -> onnxruntime.InferenceSession:
    encoder = helper.make_node(
        "LabelEncoder", ["text"], ["label"], domain="ai.onnx.ml", keys_strings=["spam"], values_int64s=[1]
    )
    graph = helper.make_graph(
        [encoder],
        "classifier",
        [helper.make_tensor_value_info("text", TensorProto.STRING, [None])],
        [helper.make_tensor_value_info("label", TensorProto.INT64, [None])],
    )
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("ai.onnx.ml", 2)])
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])


def serve(as_input: Callable[[List[str]], Any]) -> Iterator[None]:
    session = start_session()
    while True:
        texts = [str(uuid.uuid4()) for _ in range(TEXTS)]
        (labels,) = session.run(None, {"text": as_input(texts)})
        assert len(labels) == TEXTS
        yield


def reported() -> Iterator[None]:
    yield from serve(list)


def unicode_array() -> Iterator[None]:
    yield from serve(np.array)
