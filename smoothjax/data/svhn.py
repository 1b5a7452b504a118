"""The cropped digits of SVHN (Netzer et al., 2011), from their MATLAB files."""

import math
from pathlib import Path

import numpy as np

from smoothjax import _files
from smoothjax.data import download
from smoothjax.data.splits import ArraySplit

_REMOTES = {
    split: download.Remote(f"http://ufldl.stanford.edu/housenumbers/{split}_32x32.mat", sha256)
    for split, sha256 in (
        ("train", "435e94d69a87fde4fd4d7f3dd208dfc32cb6ae8af2240d066de1df7508d083b8"),
        ("test", "cdce80dfb2a2c4c6160906d0bd7c68ec5a99d7ca4831afa54f09182025b6a75b"),
    )
}


def load(split: str) -> ArraySplit:
    """The "train" or "test" split, in the original order, without the extra images."""
    remote = _REMOTES[split]
    paths = (place / remote.name for place in download.places("svhn", "SVHN"))
    path = next(filter(Path.is_file, paths), None)
    return _read(path or download.fetch("svhn", list(_REMOTES.values()), [remote]) / remote.name)


def load_folder(folder: Path, split: str) -> ArraySplit | None:
    """The split from a folder of SVHN's files, if this is one."""
    path = folder / _REMOTES[split].name
    return _read(path) if path.is_file() else None


def _read(path: Path) -> ArraySplit:
    from scipy import io

    corrupt = f"{path} is truncated or corrupt. Delete it to have it downloaded again."
    try:
        sizes = [math.prod(shape) for _, shape, _ in io.whosmat(path)]
    except Exception as error:  # SciPy's reader raises many unrelated types.
        raise ValueError(corrupt) from error
    _files.check_size(sum(sizes), str(path))
    try:
        arrays = io.loadmat(path, variable_names=("X", "y"))
        images, labels = arrays["X"], arrays["y"].ravel()
    except Exception as error:
        raise ValueError(corrupt) from error
    fits = images.shape == (32, 32, 3, len(labels)) and images.dtype == np.uint8
    if not fits or not np.isin(labels, range(11)).all():
        raise ValueError(corrupt)
    images = np.ascontiguousarray(np.moveaxis(images, 3, 0))
    # The files call the digit 0 class 10.
    return ArraySplit(images, labels.astype(np.int32) % 10, classes=tuple("0123456789"))
