"""A class for each pixel: masks from arrays, and from a folder beside the images."""

import re
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from smoothjax.data import folders, images
from smoothjax.data.splits import NO_LABEL, SPLIT_WORDS, Expected

_IMAGES = ("images", "image", "imgs", "img", "jpegimages")
_MASKS = ("masks", "mask", "labels", "annotations", "segmentationclass")
_SUFFIX = re.compile(r"[_. -](mask|labels?|seg|gt)$")


def as_labels(masks: np.ndarray, ignore: int | None, source: str) -> np.ndarray:
    """Class numbers, with `NO_LABEL` in place of the value to ignore."""
    if masks.dtype.kind == "f" and not (masks == np.round(masks)).all():
        raise ValueError(f"{source} must hold a whole class number for each position.")
    masks = masks.astype(np.int32)
    if ignore is not None:
        return np.where(masks == ignore, NO_LABEL, masks)
    if np.isin(masks, (0, 255)).all():  # Black and white
        return masks // 255
    if masks.max() == 255 and not (masks == 254).any():
        raise ValueError(
            f"{source} holds the value 255, which often marks positions without a label. Say so "
            "with --ignore 255, or else number the classes from 0 without gaps."
        )
    return masks


class MaskedImages(folders.ImageFiles):
    """Images, each with the mask of its name. Both are resized and cropped alike."""

    def __init__(self, pictures: Path, masks: Path, expected: Expected) -> None:
        files = folders.image_files(pictures)
        super().__init__(pictures, files, expected)
        found = {_stem(file, masks): file for file in folders.image_files(masks)}
        found = {_SUFFIX.sub("", stem): file for stem, file in found.items()} | found
        if lacking := [file for file in files if _stem(file, pictures) not in found]:
            raise ValueError(f"{masks} has no mask with the name of the image {lacking[0]}.")
        read = [self._mask(found[_stem(file, pictures)], file) for file in files]
        self.labels = as_labels(np.stack(read), expected.ignore, str(masks))
        self.classes = expected.classes
        self.num_classes = len(self.classes or ()) or int(self.labels.max()) + 1

    def _mask(self, file: str, picture: str) -> np.ndarray:
        with images.opened(picture, picture) as image:
            wanted = ImageOps.exif_transpose(image).size
        with images.opened(file, file) as image:
            values = np.asarray(ImageOps.exif_transpose(image))
            is_lossy = image.format == "JPEG"
        if values.ndim == 3 and not np.ptp(values[..., :3], axis=-1).any():  # It is grey.
            values = values[..., 0]
        if values.ndim != 2 or is_lossy:
            raise ValueError(
                f"{file} is in colour, or a JPEG. Save a mask as a grey or palette PNG whose "
                "values are class numbers."
            )
        mask, size = Image.fromarray(values.astype(np.int32)), self._expected.image_size
        if mask.size != wanted:
            raise ValueError(f"{file} has size {mask.size}, and its image {wanted}.")
        if size:
            mask = images.center_crop(mask, size, Image.Resampling.NEAREST)
        elif values.shape != self.input_shape[:2]:
            raise ValueError(f"{picture} differs in size from other images. Give --image-size.")
        return np.asarray(mask)

    def inputs(self, indices: Any, seed: tuple[int, ...] | None = None) -> np.ndarray:
        return super().inputs(indices)  # A random crop would leave the mask behind.


def _stem(file: str, folder: Path) -> str:
    return Path(file).relative_to(folder).with_suffix("").as_posix().casefold()


def _child(folder: Path, names: tuple[str, ...]) -> Path | None:
    children = {child.name.lower(): child for child in folders.subfolders(folder)}
    return next((children[name] for name in names if name in children), None)


def load_folder(root: Path, split: str, expected: Expected) -> MaskedImages | None:
    """The split of images/ and masks/, with any split folders above them or inside them."""
    above = _child(root, SPLIT_WORDS[split])
    pictures, masks = (_child(above or root, names) for names in (_IMAGES, _MASKS))
    if not (pictures and masks) or expected.task not in (None, "positions"):
        return None
    if not above and _child(pictures, (*SPLIT_WORDS["train"], *SPLIT_WORDS["test"])):
        pictures, masks = (_child(each, SPLIT_WORDS[split]) for each in (pictures, masks))
        if not (pictures and masks):
            raise ValueError(f"The images or the masks in {root} have no {split} folder.")
    if expected.task is None:  # They may also be two classes.
        stems = {_SUFFIX.sub("", _stem(file, masks)) for file in folders.image_files(masks)}
        if stems.isdisjoint(_stem(file, pictures) for file in folders.image_files(pictures)):
            return None
    data = MaskedImages(pictures, masks, expected.but(resize=None))
    data.undivided = pictures.parent == root
    return data
