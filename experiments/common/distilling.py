"""An objective that also learns from a larger network's answers (Hinton et al., 2015)."""

import dataclasses

import jax

import smoothjax as sj
from smoothjax._types import Inputs, Keys, Labels
from smoothjax.losses import kl_divergence
from smoothjax.training.network import Net
from smoothjax.training.objectives.base import Outcome
from smoothjax.training.objectives.sun import Sun


@dataclasses.dataclass(frozen=True)
class Distilled(Sun):
    """Sun et al.'s, with one copy. Half of the loss is for matching the saved model `teacher`."""

    teacher: str = ""

    def __call__(self, net: Net, keys: Keys, x: Inputs, y: Labels) -> Outcome:
        noise = net.noise(keys, x)
        if net.is_late:
            noise = self.harder(net.frozen(), keys, x, y, noise)
        with jax.ensure_compile_time_eval():
            model, params, _ = sj.load_model(self.teacher)
        result, wanted = net(keys, x + noise), model.apply(params, x + noise)
        divergence = kl_divergence(jax.nn.log_softmax(wanted), jax.nn.log_softmax(result.logits))
        return (self.loss(net, result.logits, y) + divergence) / 2, (result,)
