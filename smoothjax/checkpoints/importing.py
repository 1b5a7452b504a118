"""PyTorch weights as variables of our modules."""

import math
import re
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from smoothjax import _files, _trees
from smoothjax.backend.compiling import standard_promotion
from smoothjax.checkpoints import weight_files
from smoothjax.models import registry
from smoothjax.models.base import Network, Provenance, Statistic

_LEAVES = {
    "kernel": "weight",
    "scale": "weight",
    "bias": "bias",
    "mean": "running_mean",
    "var": "running_var",
}
_HEADS = ("linear", "classifier", "head")
_SHORTCUT = re.compile("downsample|shortcut")
_OTHER_LAYOUT = (
    "For any other layout, pass the PyTorch module itself: as the model in Python, or as "
    "module:factory on the command line."
)
Tensors = dict[str, np.ndarray]
_STATISTIC = re.compile(r"(?:^|\.)_?(?:new_)?(?:(means?|mu)|stds?|sds|sigma)$")
Normalization = str | tuple[Statistic, Statistic]


def parse_normalization(normalization: Normalization | None) -> tuple[Statistic, Statistic]:
    """(mean, std) from a name, from that pair, or from "MEAN/STD" with commas between channels."""
    if isinstance(normalization, tuple):
        return normalization
    if normalization in registry.NORMALIZATIONS:
        return registry.NORMALIZATIONS[normalization]
    try:
        mean, std = (
            tuple(map(float, part.split(","))) for part in (normalization or "").split("/")
        )
    except ValueError:
        problem = "Weight files do not record their normalization, so it must be stated"
        if normalization:
            problem = f"Unknown normalization {normalization!r}"
        raise ValueError(
            f"{problem}. Give normalization=, or --normalization to `smoothjax import`, as one of "
            f"{', '.join(registry.NORMALIZATIONS)}, or as MEAN/STD such as "
            "0.5,0.5,0.5/0.25,0.25,0.25. Cohen et al.'s models use cifar10 or imagenet; most of "
            "Salman et al.'s use the -mean forms."
        ) from None
    return mean, std


@standard_promotion
def import_weights(
    source: _files.PathLike,
    arch: str | None,
    normalization: Normalization | None,
    input_shape: Sequence[int] | None = None,
) -> tuple[Network, Any]:
    """`(model, params)` that compute the logits of a PyTorch model, on NHWC inputs in [0, 1].

    Args:
        source: A safetensors or `.pth.tar` file, or a timm name such as "timm/resnet50.a1_in1k".
        arch: As for `build`. None takes it from a locuslab checkpoint. A file does not record
            its activations, and every architecture here assumes ReLU.
        normalization: What the weights were trained with: a name such as "cifar10" or
            "imagenet-mean", or (mean, std). It becomes part of the model. None takes it from a
            file that stores it as buffers beside the network.
        input_shape: One input's HWC shape, if not the architecture's usual one.
    """
    stated = None if normalization is None else parse_normalization(normalization)
    file = weight_files.read(source)
    tensors, buffers = _split_normalization(file.tensors)
    mean, std = _settle_normalization(stated, buffers, source)
    arch = arch or file.arch
    if arch is None:
        raise ValueError(
            f"{source} does not record its architecture. Give it as arch=, or as --arch to "
            f"`smoothjax import`. {_OTHER_LAYOUT}"
        )
    arch = re.sub(r"^cifar(10|100)?_?resnet", "cifar_resnet", arch)
    tensors = _without_wrappers(tensors)
    if re.fullmatch(r"resnet\d+", arch) and "layer4.0.conv1.weight" not in tensors:
        arch = f"cifar_{arch}"  # Those for ImageNet have four stages.
    if arch.startswith("cifar_resnet") and not any(_SHORTCUT.search(key) for key in tensors):
        arch = f"padded_{arch}"
    fields: dict[str, Any] = {"mean": mean, "std": std}
    stems: dict[str, str] = {}
    if arch == "mlp":
        stems, shape, layers = _as_mlp(tensors, input_shape, source)
        fields |= {"hidden": layers[:-1], "use_bias": f"{stems['Dense_0']}.bias" in tensors}
        num_classes = layers[-1]
    else:
        small = arch in registry.SMALL_CONVNETS
        head = "fc2" if small else "fc"
        stems[head] = next((name for name in (head, *_HEADS) if f"{name}.weight" in tensors), head)
        num_classes = len(_take(tensors, f"{stems[head]}.weight", source, arch))
        usual = (
            (28, 28, 1) if small else (224, 224, 3) if arch in registry.IMAGENET else (32, 32, 3)
        )
        shape = tuple(usual if input_shape is None else input_shape)
    if any(np.size(statistic) not in (1, shape[-1]) for statistic in (mean, std)):
        raise ValueError(f"The normalization {normalization} does not fit inputs of shape {shape}.")
    try:
        model = registry.build(
            arch, num_classes, **fields, provenance=Provenance(shape, (0, 1), None)
        )
    except ValueError as error:
        raise ValueError(f"{error} {_OTHER_LAYOUT}") from error
    template = jax.eval_shape(model.init, jax.random.key(0), np.zeros((1, *shape), np.float32))

    leaves, unused = [], set(tensors)
    for (_, *modules, leaf), wanted in _trees.with_paths(template):
        modules = [stems.get(module) or module.replace("_", ".") for module in modules]
        key = ".".join([*modules, _LEAVES[leaf]])
        tensor = _take(tensors, key, source, arch)
        array = tensor.transpose(2, 3, 1, 0) if tensor.ndim == 4 else tensor.T
        if array.shape != wanted.shape:
            raise ValueError(
                f"{key} in {source} has shape {tensor.shape}, which does not fit {arch}. "
                + _OTHER_LAYOUT
            )
        if not np.isfinite(array := array.astype(np.float32)).all():
            raise ValueError(f"{key} in {source} holds NaN or infinite values.")
        leaves.append(array)
        unused.discard(key)
    if extra := sorted(key for key in unused if not key.endswith("num_batches_tracked")):
        raise ValueError(
            f"{source} has {len(extra)} tensors that {arch} has no place for, such as {extra[0]}. "
            f"Is the architecture right? {_OTHER_LAYOUT}"
        )
    return model, jax.device_put(jax.tree.unflatten(jax.tree.structure(template), leaves))


def _split_normalization(tensors: Tensors) -> tuple[Tensors, tuple[Statistic, Statistic] | None]:
    """The network's tensors, and the (mean, std) of a normalising layer's buffers."""
    found = {key: match for key in tensors if (match := _STATISTIC.search(key))}
    means = [key for key, match in found.items() if match[1]]
    if len(means) != 1 or len(found) != 2:
        return tensors, None
    (other,) = set(found) - set(means)
    mean, std = (tuple(tensors[key].ravel().tolist()) for key in (means[0], other))
    return {key: tensor for key, tensor in tensors.items() if key not in found}, (mean, std)


def _settle_normalization(stated: Any, buffers: Any, source: object) -> tuple[Any, Any]:
    """The one (mean, std), from the user's word and from the file's."""
    if buffers is None:
        return stated or parse_normalization(None)
    if stated not in (None, registry.NORMALIZATIONS["none"]) and not all(
        np.size(a) in (1, len(b)) and np.allclose(a, b, atol=1e-4)
        for a, b in zip(stated, buffers, strict=True)
    ):
        raise ValueError(
            f"{source} normalises by itself, with mean {buffers[0]} and std {buffers[1]}, which is "
            "not the normalization given. Leave that out."
        )
    return buffers


def _without_wrappers(tensors: Tensors) -> Tensors:
    """Drop what Sequential(normalize, model), DataParallel and torch.compile put in the keys."""
    tensors = {key.replace("_orig_mod.", ""): tensor for key, tensor in tensors.items()}
    while len(first := {key.partition(".")[0] for key in tensors}) == 1:
        if any(key.count(".") < 2 for key in tensors):  # It is the name of the only layer.
            break
        prefix = f"{first.pop()}."
        tensors = {key.removeprefix(prefix): tensor for key, tensor in tensors.items()}
    return tensors


def _take(tensors: Tensors, key: str, source: object, arch: str) -> np.ndarray:
    if key not in tensors:
        raise ValueError(f"{source} lacks the key {key}, which {arch} needs. {_OTHER_LAYOUT}")
    return tensors[key]


def _as_mlp(
    tensors: Tensors, input_shape: Sequence[int] | None, source: object
) -> tuple[dict[str, str], tuple[int, ...], tuple[int, ...]]:
    """The file's name for each Dense_i, the input shape, and the widths.

    The first layer in `tensors` is reordered, because PyTorch flattens channels first.
    """
    stems = [
        k.removesuffix(".weight")
        for k, t in tensors.items()
        if k.endswith(".weight") and t.ndim == 2
    ]
    if not stems or (len(stems) > 1 and not all(re.search(r"\d", stem) for stem in stems)):
        raise ValueError(f"{source} needs numbered linear layers (fc1, fc2, ...) to be an mlp.")
    stems.sort(key=_trees.natural_order)
    first = tensors[f"{stems[0]}.weight"]
    usual = {784: (28, 28, 1), 3072: (32, 32, 3)}.get(first.shape[1], first.shape[1:])
    shape = tuple(usual if input_shape is None else input_shape)
    if len(shape) == 3 and math.prod(shape) == first.shape[1]:
        chw = first.reshape(len(first), shape[2], *shape[:2])
        tensors[f"{stems[0]}.weight"] = chw.transpose(0, 2, 3, 1).reshape(len(first), -1)
    widths = tuple(len(tensors[f"{stem}.weight"]) for stem in stems)
    return {f"Dense_{i}": stem for i, stem in enumerate(stems)}, shape, widths
