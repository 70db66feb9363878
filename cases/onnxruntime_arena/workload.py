"""Serves a small convolutional model on images of many sizes."""

import random
from typing import Iterator, Sequence

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

CHANNELS = 32


def build_model() -> bytes:
    nodes = [
        helper.make_node("Conv", ["image", "weights"], ["features"]),
        helper.make_node("GlobalMaxPool", ["features"], ["scores"]),
    ]
    graph = helper.make_graph(
        nodes,
        "detector",
        [helper.make_tensor_value_info("image", TensorProto.FLOAT, [1, 1, "height", "width"])],
        [helper.make_tensor_value_info("scores", TensorProto.FLOAT, [1, CHANNELS, 1, 1])],
        [numpy_helper.from_array(np.ones((CHANNELS, 1, 1, 1), np.float32), "weights")],
    )
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    return model.SerializeToString()


def serve(sides: Sequence[int]) -> Iterator[None]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(build_model(), options, ["CPUExecutionProvider"])
    sizes = random.Random(0)
    while True:
        image = np.ones((1, 1, sizes.choice(sides), sizes.choice(sides)), np.float32)
        (scores,) = session.run(None, {"image": image})
        assert scores.max() == 1
        yield


def reported() -> Iterator[None]:
    yield from serve(range(32, 257, 32))


def fixed_size() -> Iterator[None]:
    yield from serve([128])
