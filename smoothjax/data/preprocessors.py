"""The image processors of `transformers`, which resize a photo for a model from the hub."""

import json
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

_AFTER_RESIZING = ("do_rescale", "do_normalize", "do_flip_channel_order", "include_top")


def of(settings: Mapping[str, Any]) -> Any:
    """The processor, given its preprocessor_config.json with the model's `model_type`."""
    import transformers

    with tempfile.TemporaryDirectory() as folder:
        kind = {"model_type": settings["model_type"]}
        for name, content in (("preprocessor_config", settings), ("config", kind)):
            Path(folder, f"{name}.json").write_text(json.dumps(content))
        # With Pillow, the pixels do not depend on whether torchvision is installed.
        return transformers.AutoImageProcessor.from_pretrained(
            folder, backend="pil", trust_remote_code=False
        )


def resizer(settings: Mapping[str, Any]) -> Callable[[Image.Image], Image.Image]:
    """The part of that processor which comes before the noise."""
    processor = of({**settings, **dict.fromkeys(_AFTER_RESIZING, False)})

    def resize(image: Image.Image) -> Image.Image:
        pixels = np.asarray(processor(image.convert("RGB"))["pixel_values"][0])
        return Image.fromarray(np.moveaxis(pixels, 0, -1).round().clip(0, 255).astype(np.uint8))

    return resize
