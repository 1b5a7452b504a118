"""Fig. 3 on CIFAR-10: certified accuracy of a ResNet, with and without the paper's regularizer.

`small` trains ResNet-8s within 30 minutes on 2 cores. `paper` is ResNet-110 for 150 epochs, and
needs accelerators.
"""

from smoothjax.studies import experiment
from smoothjax.studies.fig3 import Figure3
from smoothjax.studies.regularized import Family
from smoothjax.training import paper_recipe


def plan(run: experiment.Experiment) -> experiment.Steps:
    data, recipe = run.options.data or "cifar10", paper_recipe("cifar10")
    if run.scale == "paper":
        family = Family(
            run, data, "cifar_resnet110", recipe, sharpness={"examples": 5000, "draws": 50}
        )
        return Figure3(family, recipe.sigma, examples=None, n=10_000).steps()
    if run.scale == "small":
        short = recipe.replace(epochs=2, batch_size=64, schedule="cosine")
        search = {"examples": 500, "draws": 8, "resolution": 0.05}
        family = Family(run, data, "cifar_resnet8", short, sharpness=search)
        return Figure3(family, recipe.sigma, examples=250, n=300, n0=32).steps()
    short = recipe.replace(epochs=1, batch_size=32, schedule="cosine")
    search = {"examples": 128, "draws": 2, "resolution": 0.5}
    family = Family(run, data, "cifar_resnet8", short, 2048, search)
    return Figure3(family, recipe.sigma, 20, n=20, n0=4, weights=(0.0, 0.1), shares=(1.0,)).steps()


if __name__ == "__main__":
    experiment.main("fig3_cifar", __doc__, "small", plan)
