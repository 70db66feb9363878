"""An evaluation loop under mixed precision that copies each output to the CPU."""

import itertools
import random
from typing import Iterator, Tuple

import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader

IMAGE = (3, 32, 32)
CLIP = (3, 4, 32, 32)


def batches(shape: Tuple[int, ...], device: str) -> Iterator[torch.Tensor]:
    loader = DataLoader(torch.rand(64, *shape), batch_size=2)
    while True:
        for batch in loader:
            yield batch.to(device)


def image_model(device: str) -> nn.Module:
    from torchvision.models import squeezenet1_1

    return squeezenet1_1(num_classes=10).to(device).eval()


def video_model(device: str) -> nn.Module:
    from torchvision.models.video import r3d_18

    return r3d_18(num_classes=10).to(device).eval()


def with_apex(model: nn.Module, opt_level: str) -> nn.Module:
    from apex import amp

    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    model, _ = amp.initialize(model, optimizer, opt_level=opt_level)
    return model


def evaluate(model: nn.Module, inputs: Iterator[torch.Tensor]) -> Iterator[None]:
    for batch in inputs:
        # With gradients on, apex's cache of cast weights raises IndexError on today's torch.
        with torch.no_grad():
            output = model(batch)
        output.cpu().numpy()
        yield


def reported(device: str = "cuda") -> Iterator[None]:
    yield from evaluate(with_apex(image_model(device), "O1"), batches(IMAGE, device))


def half_to_cpu_then_float(device: str = "cuda") -> Iterator[None]:
    model = with_apex(image_model(device), "O1")
    for batch in batches(IMAGE, device):
        with torch.no_grad():
            output = model(batch)
        assert output.dtype == torch.float16, "O1 did not give a half-precision output"
        output.cpu().float()
        yield


def opt_level_o0(device: str = "cuda") -> Iterator[None]:
    yield from evaluate(with_apex(image_model(device), "O0"), batches(IMAGE, device))


def conv_3d(device: str = "cuda") -> Iterator[None]:
    yield from evaluate(with_apex(video_model(device), "O1"), batches(CLIP, device))


def as_the_reporter(device: str, opt_level: str, enabled: bool = True) -> Iterator[None]:
    """The report's loop leaves gradients on, which only the torch of its time allows under O1."""
    from apex import amp

    model = image_model(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    model, optimizer = amp.initialize(model, optimizer, opt_level=opt_level, enabled=enabled)
    model.eval()
    for batch in batches(IMAGE, device):
        output = model(batch)
        output = output.detach().cpu().numpy()  # the report omits detach(), without which numpy() raises
        assert (output.dtype == "float16") == (enabled and opt_level == "O1"), "the precision is wrong"
        yield


def original(device: str = "cuda") -> Iterator[None]:
    yield from as_the_reporter(device, "O1")


def original_o0(device: str = "cuda") -> Iterator[None]:
    yield from as_the_reporter(device, "O0")


def original_amp_off(device: str = "cpu") -> Iterator[None]:
    yield from as_the_reporter(device, "O1", enabled=False)


def autocast(device: str = "cpu") -> Iterator[None]:
    model = image_model(device)
    for batch in batches(IMAGE, device):
        with torch.no_grad(), torch.autocast(device):
            output = model(batch)
        output.cpu().float().numpy()  # NumPy has no bfloat16, which is what the CPU casts to
        yield


def float32(device: str = "cpu") -> Iterator[None]:
    yield from evaluate(image_model(device), batches(IMAGE, device))


def sum_outputs(device: str, gradients: bool) -> Iterator[None]:
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Conv2d(4, 4, 3)).to(device).eval()
    total = torch.zeros(())
    for batch in batches(IMAGE, device):
        with torch.set_grad_enabled(gradients), torch.autocast(device):
            output = model(batch)
        total = total + output.cpu().float().mean()
        yield


def kept_graphs(device: str = "cpu") -> Iterator[None]:
    yield from sum_outputs(device, gradients=True)


def no_graphs(device: str = "cpu") -> Iterator[None]:
    yield from sum_outputs(device, gradients=False)


def score_fresh_leaf(layer: nn.Module, device: str) -> None:
    """autocast takes any leaf that requires gradients for a weight, and caches its cast."""
    layer(torch.rand(64, 64, device=device, requires_grad=True)).cpu()


def long_autocast(device: str = "cpu") -> Iterator[None]:
    layer = nn.Linear(64, 10).to(device)
    with torch.autocast(device):
        while True:
            score_fresh_leaf(layer, device)
            yield


def autocast_each_step(device: str = "cpu") -> Iterator[None]:
    layer = nn.Linear(64, 10).to(device)
    while True:
        with torch.autocast(device):
            score_fresh_leaf(layer, device)
        yield


def convolve(device: str, sizes: Iterator[Tuple[int, ...]]) -> Iterator[None]:
    weight = torch.rand(8, 8, 3, 3, device=device)
    for height, width in sizes:
        # The CPU stays in float32, because oneDNN takes bfloat16 only on some processors.
        with torch.autocast(device, enabled=device == "cuda"):
            output = functional.conv2d(torch.ones(2, 8, height, width, device=device), weight)
        output.cpu().numpy()
        yield


def varying_shapes(device: str = "cpu") -> Iterator[None]:
    rng = random.Random(0)
    sizes = ((rng.randrange(8, 136), rng.randrange(8, 136)) for _ in itertools.count())
    yield from convolve(device, sizes)


def fixed_shape(device: str = "cpu") -> Iterator[None]:
    yield from convolve(device, itertools.repeat((72, 72)))
