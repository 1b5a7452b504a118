"""A diffusion model of `diffusers` as a denoiser in one step (Carlini et al., 2023)."""

import json
import math
from pathlib import Path
from typing import Any

import diffusers
import numpy as np
import torch

from smoothjax import adapters
from smoothjax.adapters.denoised import Denoiser
from smoothjax.checkpoints import hub


class _OneStep(torch.nn.Module):
    """The clean image that the network predicts at one step, for images in [0, 1]."""

    def __init__(self, unet: Any, step: int, kept: float, prediction: str) -> None:
        super().__init__()
        self.unet, self.step, self.prediction = unet, step, prediction
        self.signal, self.spread = math.sqrt(kept), math.sqrt(1 - kept)

    def forward(self, x: Any) -> Any:
        z = self.signal * (2 * x - 1)
        clean = self.unet(z, self.step).sample[:, : x.shape[1]]  # A variance may follow.
        if self.prediction == "epsilon":
            clean = (z - self.spread * clean) / self.signal
        elif self.prediction == "v_prediction":
            clean = self.signal * z - self.spread * clean
        return (clean.clamp(-1, 1) + 1) / 2


class Diffusion(Denoiser):
    """An unconditional model on pixels, with a DDPM's schedule. It adds no noise of its own."""

    def __init__(self, source: str) -> None:
        _parts(hub.fetch(source, weights=False).folder, source)  # Another kind may be huge.
        folder, self.name = hub.fetch(source)
        network, schedule = _parts(folder, source)
        hub.require_safetensors(network, source)
        options = {"use_safetensors": True, "local_files_only": True, "low_cpu_mem_usage": False}
        self._unet = diffusers.UNet2DModel.from_pretrained(network, **options)
        self._unet.to(memory_format=torch.channels_last)  # Its convolutions then run faster.
        self._scheduler = diffusers.DDPMScheduler.from_pretrained(schedule, local_files_only=True)

    def step(self, sigma: float) -> int:
        """The first step whose noise is at least `sigma`, which is twice that on [-1, 1]."""
        kept = self._scheduler.alphas_cumprod.double()
        levels = ((1 - kept) / kept).sqrt().numpy() / 2
        if sigma > levels[-1]:
            raise ValueError(
                f"{self.name} knows noise up to sigma={levels[-1]:.3g}, not {sigma:g}."
            )
        return int(np.searchsorted(levels, sigma))

    def at(self, sigma: Any, shape: tuple[int, ...]) -> adapters.Classifier:
        config = self._unet.config
        wanted = (*np.broadcast_to(config.sample_size or shape[:2], 2).tolist(), config.in_channels)
        if tuple(shape) != wanted:
            raise ValueError(
                f"{self.name} denoises images of shape {wanted}, and these are {shape}."
            )
        step, prediction = self.step(float(np.max(sigma))), self._scheduler.config.prediction_type
        kept = float(self._scheduler.alphas_cumprod[step])
        return adapters.adapt(_OneStep(self._unet, step, kept, prediction), None)


def _parts(folder: Path, source: str) -> tuple[Path, Path]:
    """The folders of the network and of its schedule."""
    network, schedule = (
        folder / part if (folder / part).is_dir() else folder for part in ("unet", "scheduler")
    )
    files = network / "config.json", schedule / "scheduler_config.json"
    config, noise = (json.loads(file.read_bytes() if file.is_file() else "{}") for file in files)
    on_pixels = not any(folder.glob("*vae")) and not config.get("num_class_embeds")
    if config.get("_class_name") != "UNet2DModel" or "beta_schedule" not in noise or not on_pixels:
        raise ValueError(
            f"{source} is not an unconditional diffusion model on pixels, with a UNet2DModel and a "
            "schedule of betas, so it cannot denoise."
        )
    return network, schedule
