"""Folders of class folders, such as ImageNet, and images without labels."""

import collections
import contextlib
import functools
import re
import unicodedata
from pathlib import Path

import numpy as np
from PIL import Image

from smoothjax import _checks
from smoothjax.data import images
from smoothjax.data.splits import NO_LABEL, SPLIT_WORDS, Expected

_EXTENSIONS = re.compile(
    r"\.(jpe?g?|jfif?|pjpe?g?|jp2|a?png|bmp|gif|tiff?|webp|avif|p[bgnp]m)", re.I
)
_LITTER = ("__macosx", "__pycache__", "thumbs.db", "desktop.ini")


class ImageFiles(images.ImageSplit):
    """Images without labels, which are named by their paths within `folder`."""

    def __init__(
        self, folder: Path, files: list[str], expected: Expected, upright: bool = True
    ) -> None:
        self._files, self.upright = files, upright
        self.names = np.array([Path(file).relative_to(folder).as_posix() for file in files], object)
        super().__init__(np.full(len(files), NO_LABEL, np.int32), 0, expected)

    def _open(self, index: int) -> contextlib.AbstractContextManager[Image.Image]:
        return images.opened(self._files[index], self._files[index])

    def _name(self, index: int) -> str:
        return self._files[index]


def is_image(path: Path) -> bool:
    """Whether the file has an image's name."""
    return bool(_EXTENSIONS.fullmatch(path.suffix))


def load(root: Path, split: str, expected: Expected, labelled: bool = True) -> ImageFiles:
    """One image, a flat folder, or class folders. Unless `labelled`, classes are not read."""
    if root.is_file():
        folder, files = root.parent, [str(root)]
    else:
        folder = _split_folder(root, split)
        holds_images = any(_visible(file) and is_image(file) for file in folder.iterdir())
        inner = (_image_files(child, [], {folder.resolve()}) for child in subfolders(folder))
        if labelled and (not holds_images or any(inner)):
            return FolderSplit(root, split, expected)
        if labelled and folder != root and folder.name.lower() not in ("test", "testing"):
            raise ValueError(
                f"{folder} has no class folders. Sort its images into a folder for each class, or "
                "give that folder itself to take them without labels."
            )
        files = image_files(folder)
    data = ImageFiles(folder, files, expected)
    data.undivided = root.is_file() or folder == root
    return data


def image_files(folder: Path) -> list[str]:
    """The images in a folder, at any depth."""
    files = _image_files(folder, skipped := list[Path](), {folder.resolve()})
    _note_skipped(skipped, folder)
    if not files:
        raise ValueError(f"{folder} holds no images.")
    return files


def _note_skipped(skipped: list[Path], folder: Path) -> None:
    if skipped:
        _checks.warn(
            f"Skipped {len(skipped):,} files in {folder} whose names are not those of images, "
            f"such as {skipped[0].relative_to(folder)}."
        )


class FolderSplit(ImageFiles):
    """Images in the order of torchvision's ImageFolder: by class folder, then by name."""

    def __init__(self, root: Path, split: str, expected: Expected, upright: bool = True) -> None:
        folder = _split_folder(root, split)
        self.undivided, skipped = folder == root, list[Path]()
        # A link to one of these folders would bring its images in a second time.
        visited = {folder.resolve(), *folder.resolve().parents}
        children = [child for child in subfolders(folder) if child.resolve() not in visited]
        visited |= {child.resolve() for child in children}
        by_class = {child.name: _image_files(child, skipped, visited) for child in children}
        by_class = {name: files for name, files in by_class.items() if files}
        if not by_class:
            raise ValueError(f"{folder} holds no class folders with images in them.")
        _note_skipped(skipped, folder)
        _note_inner_classes([folder / name for name in by_class])
        files = [file for files in by_class.values() for file in files]
        super().__init__(folder, files, expected, upright)
        outputs = expected.outputs(self.input_shape)
        named = _class_names(list(by_class), folder, expected, outputs)
        if named is None and (outputs or expected.input_shape):  # There is a model.
            _require_plain_order(tuple(by_class), folder)
        self.classes = named or tuple(by_class)
        self.num_classes = len(self.classes)
        label = _by_name(list(by_class), self.classes)
        labels = np.array([label[name] for name in by_class], np.int32)
        self.labels = labels.repeat([len(files) for files in by_class.values()])


def _visible(path: Path) -> bool:
    return not path.name.startswith(".") and path.name.lower() not in _LITTER


def subfolders(folder: Path) -> list[Path]:
    """The visible ones, by name."""
    children = (child for child in folder.iterdir() if child.is_dir() and _visible(child))
    return sorted(children, key=lambda child: child.name)


def _image_files(folder: Path, skipped: list[Path], visited: set[Path]) -> list[str]:
    files = sorted((f for f in folder.iterdir() if _visible(f) and not f.is_dir()), key=str)
    skipped += [file for file in files if not is_image(file)]
    own = [str(file) for file in files if is_image(file)]
    for child in subfolders(folder):
        if child.resolve() not in visited:
            visited.add(child.resolve())
            own += _image_files(child, skipped, visited)
    return own


def _split_folder(root: Path, split: str) -> Path:
    """The split's folder, such as test/, Testing/ or seg_test/; `root` if there are no splits."""
    present: dict[str, list[tuple[int, Path]]] = {name: [] for name in SPLIT_WORDS}
    exact = False
    for child in filter(subfolders, subfolders(root)):
        words = re.findall("[a-z]+", re.sub("([a-z])([A-Z])", r"\1 \2", child.name).lower())
        words = [re.sub("(?<=.)(set|data|images)$", "", word) for word in words]
        for name, known in SPLIT_WORDS.items():
            if ranks := [known.index(word) for word in words if word in known]:
                present[name].append(
                    (min(ranks) + len(known) * (child.name.lower() not in known), child)
                )
                exact |= child.name.lower() in known
    # A class may be called bullet_train, so a longer name counts only beside the other split.
    if not exact and not (present["train"] and present["test"]) and split != "val":
        return root
    if not present[split]:
        if flat := [c for c in subfolders(root) if c.name.lower() in SPLIT_WORDS[split]]:
            return flat[0]  # Its images have no labels.
        found = ", ".join(child.name for _, child in present["train"] + present["test"])
        raise ValueError(f"{root} has {found or 'class folders'}, but no {split} folder.")
    (rank, best), *others = sorted(present[split])
    if others and others[0][0] == rank:
        raise ValueError(
            f"{root} has both {best.name} and {others[0][1].name}. Call the one to use {split}."
        )
    return best


def _note_inner_classes(classes: list[Path]) -> None:
    inner = {tuple(child.name for child in subfolders(folder)) for folder in classes}
    if len(classes) > 1 and len(inner) == 1 and len(names := inner.pop()) > 1:
        _checks.warn(
            f"The classes are taken to be {classes[0].name}, {classes[1].name} and so on, yet each "
            f"holds the folders {names[0]} and {names[1]}. If there are splits, call them train "
            "and test, and put the class folders inside them."
        )


def _require_plain_order(classes: tuple[str, ...], source: object) -> None:
    """For a model without class names, refuse numbers that sort otherwise as text."""
    if all(name.isdecimal() for name in classes) and list(classes) != sorted(classes, key=int):
        as_text, as_numbers = (", ".join(c[:3]) for c in (classes, sorted(classes, key=int)))
        raise ValueError(
            f"The order of the class folders in {source} is ambiguous: as text it is {as_text}, "
            f"... and as numbers {as_numbers}, ... The model has no class names to settle it. Add "
            "a classes.txt that lists every class folder in label order, one a line."
        )


def _class_names(
    found: list[str], folder: Path, expected: Expected, count: int | None
) -> tuple[str, ...] | None:
    """All class names in label order, or None to sort those found, which may be only some."""
    if expected.classes and all(expected.classes.count(name) == 1 for name in found):
        return expected.classes
    for listing in (folder / "classes.txt", folder.absolute().parent / "classes.txt"):
        if listing.is_file():
            return _listed_names(listing, found, count)
    if all(name.isascii() and name.isdigit() for name in found):
        numbers = {int(name): name for name in found}
        # Numbers are labels when they fit the model, or count from 0 without gaps.
        named_otherwise = expected.classes and all(name.isdigit() for name in expected.classes)
        size = count or len(found)
        if len(numbers) == len(found) and max(numbers) < size and not named_otherwise:
            return tuple(numbers.get(i, str(i)) for i in range(size))
    if expected.classes and all(_places(name, expected.classes) for name in found):
        return expected.classes
    if not expected.classes and count in (None, len(found)):
        return None
    unknown = sorted(name for name in found if not _places(name, expected.classes or ()))
    problem = (
        f"the class folder {unknown[0]!r}, which the model does not know"
        if expected.classes
        else f"{len(found)} class folders, and the model has {count} classes"
    )
    raise ValueError(
        f"{folder} has {problem}, so labels cannot be told from the folders. Add a classes.txt "
        "that lists every class folder in label order, one a line."
    )


def _places(name: str, classes: tuple[str, ...]) -> list[int]:
    """The classes that a folder may stand for. "tench, Tinca tinca" is also called Tinca_tinca."""
    exact = [place for place, known in enumerate(classes) if known == name]
    return exact or _spellings(classes).get(_plain(name), [])


@functools.lru_cache(maxsize=2)
def _spellings(classes: tuple[str, ...]) -> dict[str, list[int]]:
    found = collections.defaultdict(list)
    for place, known in enumerate(classes):
        for spelling in set(map(_plain, (known, *known.split(",")))):
            found[spelling].append(place)
    return found


def _plain(name: str) -> str:
    return re.sub(r"[\s,_-]+", " ", unicodedata.normalize("NFC", name)).strip().casefold()


def _by_name(found: list[str], classes: tuple[str, ...]) -> dict[str, int]:
    """Each class folder's label."""
    places = {name: _places(name, classes) for name in found}
    for name, own in places.items():
        if len(own) > 1:
            raise ValueError(
                f"The class folder {name!r} may be the model's class {own[0]} or {own[1]}. Add a "
                "classes.txt that lists every class folder in label order, one a line."
            )
    return {name: own[0] for name, own in places.items()}


def _listed_names(listing: Path, found: list[str], count: int | None) -> tuple[str, ...]:
    lines = listing.read_text(encoding="utf-8-sig").splitlines()
    names = tuple(line.strip() for line in lines if line.strip())
    if len(set(names)) != len(names):
        raise ValueError(f"{listing} lists a class twice.")
    if missing := sorted(set(found) - set(names)):
        raise ValueError(f"{listing} does not list the class folder {missing[0]!r}.")
    if count not in (None, len(names)):
        raise ValueError(f"{listing} lists {len(names)} classes, but the model has {count}.")
    return names
