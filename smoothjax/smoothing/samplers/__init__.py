"""Three samplers with one distribution, and the choice among them."""

from smoothjax import _checks, _trees
from smoothjax.smoothing.classifier import Classifier
from smoothjax.smoothing.noise import Scales, WeightNoise
from smoothjax.smoothing.samplers import dense
from smoothjax.smoothing.samplers.base import Sampler
from smoothjax.smoothing.samplers.general import Reference, Shared

# Goes into every log. Raise it whenever the same key and settings would give other votes.
STREAM_VERSION = 1


def choose(name: str, classifier: Classifier, scales: Scales, input_size: int) -> Sampler:
    """The sampler called `name`. "auto" is the fastest that applies."""
    _checks.one_of("sampler", name, ("auto", "dense", "shared", "reference"))
    if name in ("auto", "dense"):
        obstacle = dense.obstacle(classifier, scales)
        if obstacle is None:
            return dense.Dense(classifier.model, tuple(classifier.paths), input_size)
        if name == "dense":
            raise ValueError(f'sampler="dense" does not apply: {obstacle}. Use "shared" or "auto".')
    return (Reference if name == "reference" else Shared)(
        classifier.forward,
        WeightNoise.of(classifier.weights, scales),
        input_size,
        _trees.has_convolutions(classifier.weights),
    )
