"""The options of `smoothjax train` that make up its recipe."""

import dataclasses
import json
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from smoothjax.cli import options

if TYPE_CHECKING:
    from smoothjax.training import Recipe


@dataclasses.dataclass(frozen=True)
class Changes:
    """Each is a field of `Recipe`, apart from `option`."""

    weight_sigma: Annotated[
        str | None, Option(help="Weight noise: a standard deviation, or a level such as 5%.")
    ] = None
    epochs: int | None = None
    batch_size: Annotated[int | None, Option("--batch", "--batch-size")] = None
    learning_rate: Annotated[float | None, Option("--lr", "--learning-rate")] = None
    lr_step_size: Annotated[
        int | None, Option("--lr_step_size", "--lr-step-size", help="Epochs between rate drops.")
    ] = None
    gamma: Annotated[float | None, Option(help="The factor of each rate drop.")] = None
    momentum: float | None = None
    weight_decay: Annotated[float | None, Option("--weight-decay", "--wd")] = None
    optimizer: Annotated[str | None, Option(help="sgd, adamw or muon.")] = None
    schedule: Annotated[str | None, Option(help="step, cosine or late.")] = None
    warmup: Annotated[
        float | None,
        Option(help="Share of training over which weight noise and attacks rise; above 1, epochs."),
    ] = None
    average: Annotated[
        float | None, Option(help="End with the weights' average over about this many epochs.")
    ] = None
    augment: Annotated[
        str | None, Option(help="none, shift, shift_flip, blend, crop_flip or warp.")
    ] = None
    objective: Annotated[
        str | None,
        Option(
            help="gaussian, consistency, smoothadv, macer, smoothmix, catrs, sun, adversarial, "
            "trades, or module:name."
        ),
    ] = None
    option: Annotated[
        list[str] | None,
        Option(metavar="NAME=VALUE", help="A setting of the objective, such as epsilon=0.1."),
    ] = None
    focus_from: Annotated[
        float | None,
        Option(help="From this share of training on, drop and weight examples by their vote rate."),
    ] = None
    drop_below: Annotated[float | None, Option(help="The vote rate that is too low.")] = None
    reweight_every: Annotated[
        int | None, Option(help="Epochs between estimates of the vote rates; 0 for equal weights.")
    ] = None
    penalty: Annotated[
        str | None, Option(help="correlation, correlation_sum, cosine or spectral.")
    ] = None
    penalty_weight: Annotated[float | None, Option(help="The paper's alpha.")] = None
    penalty_every: Annotated[str | None, Option(help="A number of steps, or epoch.")] = None
    s2o: Annotated[str | None, Option("--s2o", help="none, exact or fast.")] = None
    s2o_weight: Annotated[float | None, Option("--s2o-weight")] = None
    piece_size: Annotated[
        int | None, Option(help="The most examples that one pass, and so batch norm, sees.")
    ] = None
    noise_kind: options.NoiseKind = None

    def applied_to(self, recipe: "Recipe") -> "Recipe":
        """The recipe with every field that was given, apart from the objective's options."""
        given = options.given(**dataclasses.asdict(self) | {"option": None, "noise_kind": None})
        given |= options.given(noise=self.noise_kind)
        if self.penalty_every and self.penalty_every.isdigit():
            given["penalty_every"] = int(self.penalty_every)
        recipe = recipe.replace(**given)
        if recipe.schedule != "step":
            gamma = self.gamma if recipe.schedule == "cosine" else None
            reason = f"the schedule is {recipe.schedule}"
            options.ignored(reason, lr_step_size=self.lr_step_size, gamma=gamma)
        if not recipe.penalty_weight:
            reason = "--penalty-weight is 0"
            options.ignored(reason, penalty=self.penalty, penalty_every=self.penalty_every)
        if recipe.s2o == "none":
            options.ignored("--s2o is none", s2o_weight=self.s2o_weight)
        return recipe

    @property
    def objective_options(self) -> dict[str, Any]:
        """The values of --option."""
        found = {}
        for setting in self.option or ():
            name, equals, text = setting.partition("=")
            if not equals:
                raise ValueError(f"--option takes NAME=VALUE, got {setting!r}.")
            try:
                found[name.replace("-", "_")] = json.loads(text)
            except ValueError:
                found[name.replace("-", "_")] = text
        return found
