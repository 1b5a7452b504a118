"""Folders of class folders, such as ImageNet."""

import contextlib
from pathlib import Path

import numpy as np
from PIL import Image

from smoothjax.data import images
from smoothjax.data.splits import Expected

_EXTENSIONS = {".jpg", ".jpeg", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm"}
_SPLIT_FOLDERS = {"train": ("train",), "test": ("test", "val", "valid", "validation")}


class FolderSplit(images.ImageSplit):
    """Images in the order of torchvision's ImageFolder: by class folder, then by name."""

    def __init__(self, root: Path, split: str, expected: Expected) -> None:
        folder = _split_folder(root, split)
        self.undivided = folder == root
        by_class = {child.name: _image_files(child) for child in _subfolders(folder)}
        by_class = {name: files for name, files in by_class.items() if files}
        if not by_class:
            raise ValueError(f"{folder} holds no class folders with images in them.")
        self.classes = _class_names(list(by_class), folder, expected)
        label = {name: index for index, name in enumerate(self.classes)}
        self._files = [file for files in by_class.values() for file in files]
        labels = np.repeat([label[name] for name in by_class], list(map(len, by_class.values())))
        super().__init__(labels.astype(np.int32), len(self.classes), expected)

    def _open(self, index: int) -> contextlib.AbstractContextManager[Image.Image]:
        return images.opened(self._files[index], self._files[index])

    def _name(self, index: int) -> str:
        return self._files[index]


def _visible(path: Path) -> bool:
    return not path.name.startswith((".", "__"))


def _subfolders(folder: Path) -> list[Path]:
    children = (child for child in folder.iterdir() if child.is_dir() and _visible(child))
    return sorted(children, key=lambda child: child.name)


def _image_files(folder: Path) -> list[str]:
    files = (f for f in folder.iterdir() if f.suffix.lower() in _EXTENSIONS and _visible(f))
    own = sorted(str(file) for file in files if not file.is_dir())
    return own + [file for child in _subfolders(folder) for file in _image_files(child)]


def _split_folder(root: Path, split: str) -> Path:
    known = {name for names in _SPLIT_FOLDERS.values() for name in names}
    present = {
        child.name.lower(): child
        for child in _subfolders(root)
        if child.name.lower() in known and _subfolders(child)
    }
    if not present:
        return root
    for name in _SPLIT_FOLDERS[split]:
        if name in present:
            return present[name]
    raise ValueError(
        f"{root} has {', '.join(present)}, but no {' or '.join(_SPLIT_FOLDERS[split][:2])} folder."
    )


def _class_names(found: list[str], folder: Path, expected: Expected) -> tuple[str, ...]:
    """All class names in label order. The folder may hold only some of them."""
    if expected.classes and set(found) <= set(expected.classes):
        return expected.classes
    for listing in (folder / "classes.txt", folder.absolute().parent / "classes.txt"):
        if listing.is_file():
            return _listed_names(listing, found, expected)
    count = expected.num_classes
    if all(name.isascii() and name.isdigit() for name in found):
        numbers = {int(name): name for name in found}
        # Numbers are labels when they fit the model, or count from 0 without gaps.
        named_otherwise = expected.classes and all(name.isdigit() for name in expected.classes)
        size = count or len(found)
        if len(numbers) == len(found) and max(numbers) < size and not named_otherwise:
            return tuple(numbers.get(i, str(i)) for i in range(size))
    if not expected.classes and count in (None, len(found)):
        return tuple(found)
    unknown = sorted(set(found) - set(expected.classes or ()))
    problem = (
        f"the class folder {unknown[0]!r}, which the model does not know"
        if expected.classes
        else f"{len(found)} class folders, and the model has {count} classes"
    )
    raise ValueError(
        f"{folder} has {problem}, so labels cannot be told from the folders. Add a classes.txt "
        "that lists every class folder in label order, one a line."
    )


def _listed_names(listing: Path, found: list[str], expected: Expected) -> tuple[str, ...]:
    lines = listing.read_text(encoding="utf-8-sig").splitlines()
    names = tuple(line.strip() for line in lines if line.strip())
    if len(set(names)) != len(names):
        raise ValueError(f"{listing} lists a class twice.")
    if missing := sorted(set(found) - set(names)):
        raise ValueError(f"{listing} does not list the class folder {missing[0]!r}.")
    if expected.num_classes not in (None, len(names)):
        raise ValueError(
            f"{listing} lists {len(names)} classes, but the model has {expected.num_classes}."
        )
    return names
