"""PyTorch twins of our models, with the field's key names, and the baselines that use them."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import nn

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


class Block(nn.Module):
    """Convolutions given as (channels, size, stride), and a shortcut around them."""

    def __init__(self, inputs: int, convs: list[tuple[int, int, int]]) -> None:
        super().__init__()
        self.count, width, stride = len(convs), inputs, max(conv[2] for conv in convs)
        for index, (outputs, size, step) in enumerate(convs, 1):
            self.add_module(
                f"conv{index}", nn.Conv2d(width, outputs, size, step, size // 2, bias=False)
            )
            self.add_module(f"bn{index}", nn.BatchNorm2d(outputs))
            width = outputs
        projection = [nn.Conv2d(inputs, width, 1, stride, bias=False), nn.BatchNorm2d(width)]
        self.downsample = nn.Sequential(*projection if stride > 1 or inputs != width else ())

    def forward(self, x: Any) -> Any:
        y = x
        for index in range(1, self.count + 1):
            y = getattr(self, f"conv{index}")(y if index == 1 else y.relu_())
            y = getattr(self, f"bn{index}")(y)
        return y.add_(self.downsample(x)).relu_()


class ResNet(nn.Module):
    """ResNet-50 if `depth` is None, else the CIFAR-10 network of that depth."""

    def __init__(self, depth: int | None, classes: int = 10) -> None:
        super().__init__()
        width, size = (16, 3) if depth else (64, 7)
        self.conv1 = nn.Conv2d(3, width, size, 1 if depth else 2, size // 2, bias=False)
        self.bn1 = nn.BatchNorm2d(width)
        self.pool = nn.Identity() if depth else nn.MaxPool2d(3, 2, 1)
        for stage, count in enumerate([depth // 6] * 3 if depth else [3, 4, 6, 3]):
            blocks, c = [], (16 if depth else 64) * 2**stage
            for index in range(count):
                s = 2 if stage and not index else 1
                convs = [(c, 3, s), (c, 3, 1)] if depth else [(c, 1, 1), (c, 3, s), (4 * c, 1, 1)]
                blocks.append(Block(width, convs))
                width = convs[-1][0]
            self.add_module(f"layer{stage + 1}", nn.Sequential(*blocks))
        self.fc = nn.Linear(width, classes)

    def forward(self, x: Any) -> Any:
        *body, head = self.children()
        for layer in body:
            x = layer(x).relu_() if layer is self.bn1 else layer(x)
        return head(x.mean((2, 3)))


class WideBlock(nn.Module):
    """The pre-activation block of Zagoruyko and Komodakis (2016)."""

    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.before = nn.Sequential(nn.BatchNorm2d(inputs), nn.ReLU(True))
        self.body = nn.Sequential(
            nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False),
            nn.BatchNorm2d(outputs),
            nn.ReLU(True),
            nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False),
        )
        same = inputs == outputs
        self.shortcut = None if same else nn.Conv2d(inputs, outputs, 1, stride, bias=False)

    def forward(self, x: Any) -> Any:
        y = self.before(x)
        return self.body(y).add_(x if self.shortcut is None else self.shortcut(y))


def _wide_resnet() -> list[Any]:
    stages = (16, 64, 1), (64, 128, 2), (128, 256, 2)
    blocks = [WideBlock(*block) for i, o, s in stages for block in ((i, o, s), (o, o, 1))]
    head = nn.BatchNorm2d(256), nn.ReLU(True), nn.AdaptiveAvgPool2d(1), *_dense(256, 10)
    return [nn.Conv2d(3, 16, 3, 1, 1, bias=False), *blocks, *head]


def _dense(*widths: int) -> list[Any]:
    pairs = itertools.pairwise(widths)
    return [nn.Flatten(), *(part for pair in pairs for part in (nn.Linear(*pair), nn.ReLU(True)))][
        :-1
    ]


def _pooled(size: int, padding: int, *channels: int) -> list[Any]:
    return [
        part
        for inputs, outputs in itertools.pairwise(channels)
        for part in (nn.Conv2d(inputs, outputs, size, 1, padding), nn.ReLU(True), nn.MaxPool2d(2))
    ]


def build(name: str) -> Any:
    """The twin of "MLP", "LeNet", "small CNN", "WideResNet-16-4" or "ResNet-<depth>"."""
    layers = {
        "MLP": lambda: _dense(784, 32, 32, 32, 10),
        "LeNet": lambda: _pooled(5, 0, 1, 20, 50) + _dense(800, 500, 10),
        "small CNN": lambda: _pooled(3, 1, 3, 32, 64, 64) + _dense(1024, 64, 10),
        "WideResNet-16-4": _wide_resnet,
    }
    model = nn.Sequential(*layers[name]()) if name in layers else ResNet(int(name.split("-")[1]))
    return model.eval().to(DEVICE)


def batched_literal(model: Any, batch: int, steps: int) -> Callable[[], float]:
    """Section C.3 for an MLP, with `batch` weight draws in each batched product."""
    layers = [layer for layer in model if isinstance(layer, nn.Linear)]
    x = torch.rand(1, 784, 1, device=DEVICE)

    def draw(mean: Any, sigma: float) -> Any:
        return torch.empty(batch, *mean.shape[-2:], device=DEVICE).normal_(0, sigma).add_(mean)

    def case() -> float:
        counts = torch.zeros(10, dtype=torch.long, device=DEVICE)
        with torch.inference_mode():
            for _ in range(steps):
                h = draw(x, 0.25)
                for layer in layers:
                    h = torch.baddbmm(draw(layer.bias[:, None], 0.03), draw(layer.weight, 0.03), h)
                    h = h if layer is layers[-1] else h.relu_()
                counts += torch.bincount(h[:, :, 0].argmax(1), minlength=10)
        return float(counts.sum())

    return case


def per_vote(model: Any, votes: int) -> Callable[[], float]:
    """Section C.3 for any model: fresh weights for every vote, drawn as one flat vector."""
    mean = nn.utils.parameters_to_vector(model.parameters()).detach()
    flat, x = mean.clone(), torch.rand(1, 3, 32, 32, device=DEVICE)
    nn.utils.vector_to_parameters(flat, model.parameters())  # The weights become views of it.

    def case() -> float:
        with torch.no_grad():
            for _ in range(votes):
                flat.normal_(0, 1e-3).add_(mean)
                int(model(x + 0.25 * torch.randn_like(x)).argmax())
        return votes

    return case


def noiseless(model: Any, batch: int, times: int, channels_last: bool) -> Callable[[], float]:
    """Plain forward passes."""
    layout = torch.channels_last if channels_last else torch.contiguous_format
    model = model.to(memory_format=layout)
    x = torch.rand(batch, 3, 32, 32, device=DEVICE).contiguous(memory_format=layout)

    def case() -> float:
        with torch.inference_mode():
            for _ in range(times):
                model(x).cpu()
        return batch * times

    return case


def training(model: Any, shape: list[int], steps: int, channels_last: bool) -> Callable[[], float]:
    """SGD steps on noisy batches of this shape."""
    layout = torch.channels_last if channels_last else torch.contiguous_format
    model = model.train().to(memory_format=layout)
    optimizer = torch.optim.SGD(model.parameters(), 1e-3, momentum=0.9, weight_decay=1e-4)
    x = torch.rand(shape, device=DEVICE).contiguous(memory_format=layout)
    y = torch.randint(10, shape[:1], device=DEVICE)

    def case() -> float:
        for _ in range(steps):
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(model(x + 0.25 * torch.randn_like(x)), y)
            loss.backward()
            optimizer.step()
        loss.item()
        return steps * len(x)

    return case


def art(model: Any, shape: tuple[int, ...], n: int, batch: int) -> Callable[[], float]:
    """adversarial-robustness-toolbox's certifier, which has input noise only."""
    from art.estimators.certification.randomized_smoothing import PyTorchRandomizedSmoothing

    smoothed = PyTorchRandomizedSmoothing(
        model,
        nn.CrossEntropyLoss(),
        tuple(shape),
        10,
        sample_size=8,
        scale=0.25,
        device_type="gpu" if DEVICE == "cuda" else "cpu",
    )
    x = np.random.default_rng(0).random((1, *shape), np.float32)

    def case() -> float:
        smoothed.certify(x, n=n, batch_size=batch)
        return n + 8

    return case
