"""Feeds a model through an IOBinding, with a new array for each run."""

from typing import Iterator

import numpy as np
import onnxruntime
from onnxruntime.datasets import get_example


def load_model() -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(get_example("sigmoid.onnx"), options)  # It is part of the package.


def infer(session: onnxruntime.InferenceSession, binding: onnxruntime.IOBinding) -> None:
    binding.bind_cpu_input("x", np.zeros((3, 4, 5), np.float32))
    binding.bind_output("y")
    session.run_with_iobinding(binding)
    assert np.allclose(binding.copy_outputs_to_cpu()[0], 0.5)


def reported() -> Iterator[None]:
    session = load_model()
    binding = session.io_binding()
    while True:
        infer(session, binding)
        yield


def new_binding() -> Iterator[None]:
    session = load_model()
    while True:
        infer(session, session.io_binding())
        yield
