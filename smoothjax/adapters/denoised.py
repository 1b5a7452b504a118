from typing import Any, NamedTuple

from smoothjax.models.unet import with_level


class Convolutional(NamedTuple):
    model: Any
    params: Any

    def __call__(self, x: Any, sigma: Any) -> Any:
        return self.model.apply(self.params, with_level(x, sigma))
