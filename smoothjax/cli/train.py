"""`smoothjax train`."""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from smoothjax._reporting import say
from smoothjax.cli import options


def train(
    reading: options.Reading,
    hardware: options.Hardware,
    arch: Annotated[
        str,
        Argument(
            metavar="ARCH",
            help="mlp, lenet, convnet, convnet3, cifar_resnet<depth>, resnet50, preact_resnet18, "
            "or module:factory.",
        ),
    ],
    outdir: Annotated[Path, Argument(metavar="OUTDIR", help="The folder for the model.")],
    sigma: Annotated[
        float,
        Option("--sigma", "--noise_sd", "--noise", help="Standard deviation of the input noise."),
    ],
    weight_sigma: Annotated[
        str | None, Option(help="Weight noise: a standard deviation, or a level such as 5%.")
    ] = None,
    recipe: Annotated[
        str, Option(help="paper, best or s2o. It gives the defaults of the options below.")
    ] = "paper",
    epochs: int | None = None,
    batch: Annotated[int | None, Option("--batch", "--batch-size")] = None,
    lr: Annotated[float | None, Option("--lr", "--learning-rate")] = None,
    lr_step_size: Annotated[
        int | None, Option("--lr_step_size", "--lr-step-size", help="Epochs between rate drops.")
    ] = None,
    gamma: Annotated[float | None, Option(help="The factor of each rate drop.")] = None,
    momentum: float | None = None,
    weight_decay: Annotated[float | None, Option("--weight-decay", "--wd")] = None,
    optimizer: Annotated[str | None, Option(help="sgd, adamw or muon.")] = None,
    schedule: Annotated[str | None, Option(help="step, cosine or late.")] = None,
    warmup: Annotated[
        float | None,
        Option(help="Share of training over which weight noise and attacks rise; above 1, epochs."),
    ] = None,
    augment: Annotated[str | None, Option(help="none, shift, crop_flip or warp.")] = None,
    objective: Annotated[
        str | None,
        Option(
            help="gaussian, consistency, smoothadv, macer, smoothmix, catrs, adversarial, trades, "
            "or module:name."
        ),
    ] = None,
    option: Annotated[
        list[str] | None,
        Option(metavar="NAME=VALUE", help="A setting of the objective, such as epsilon=0.1."),
    ] = None,
    penalty: Annotated[
        str | None, Option(help="correlation, correlation_sum, cosine or spectral.")
    ] = None,
    penalty_weight: Annotated[float | None, Option(help="The paper's alpha.")] = None,
    penalty_every: Annotated[str | None, Option(help="A number of steps, or epoch.")] = None,
    s2o: Annotated[str | None, Option("--s2o", help="none, exact or fast.")] = None,
    s2o_weight: Annotated[float | None, Option("--s2o-weight")] = None,
    prior: Annotated[
        str | None,
        Option(help="learnt or random: train a PAC-Bayes posterior, for `smoothjax bound`."),
    ] = None,
    init: Annotated[
        str | None, Option(help="Fine-tune this saved model, keeping its normalisation.")
    ] = None,
    piece_size: Annotated[
        int | None, Option(help="The most examples that one pass, and so batch norm, sees.")
    ] = None,
    hidden: Annotated[str | None, Option(help="The mlp's widths, such as 256,128.")] = None,
    bfloat16: Annotated[bool, Option("--bfloat16", help="Compute a ResNet in bfloat16.")] = False,
    noise_kind: options.NoiseKind = None,
    seed: options.Seed = 0,
    overwrite: options.Overwrite = False,
    checkpoint_seconds: Annotated[float, Option(min=0, help="Time between checkpoints.")] = 20,
    workers: Annotated[int | None, Option(hidden=True)] = None,
    print_freq: Annotated[int | None, Option(hidden=True)] = None,
) -> None:
    """Train a model under noise. The same command again resumes it.

    \b
    Examples:
      smoothjax train mnist mlp model --sigma 0.5 --recipe best
      smoothjax train cifar10 cifar_resnet110 model --noise 0.25 --batch 400
      smoothjax train fashion_mnist mlp model --sigma 0 --objective adversarial \\
        --option epsilon=0.1 --s2o exact
    """
    hardware.start()
    import smoothjax as sj
    from smoothjax import _files
    from smoothjax.cli import opening
    from smoothjax.training import defaults

    dataset, image_size = reading.dataset, reading.image_size
    every = int(penalty_every) if penalty_every and penalty_every.isdigit() else penalty_every
    changes = options.given(epochs=epochs, batch_size=batch, piece_size=piece_size, augment=augment)
    changes |= options.given(optimizer=optimizer, momentum=momentum, weight_decay=weight_decay)
    changes |= options.given(
        learning_rate=lr, schedule=schedule, lr_step_size=lr_step_size, gamma=gamma
    )
    changes |= options.given(weight_sigma=weight_sigma, warmup=warmup, objective=objective)
    changes |= options.given(penalty=penalty, penalty_weight=penalty_weight, penalty_every=every)
    changes |= options.given(s2o=s2o, s2o_weight=s2o_weight, noise=noise_kind)
    chosen = defaults.named_recipe(recipe, dataset, arch, sigma).replace(**changes)
    chosen = chosen.replace(objective_options=chosen.objective_options | _pairs(option or []))
    _warn_of_idle_options(chosen, changes)
    options.ignored(
        "there are no loader processes or printed steps", workers=workers, print_freq=print_freq
    )
    fields: dict[str, Any] = {"dtype": "bfloat16"} if bfloat16 else {}
    if hidden is not None:
        fields["hidden"] = options.whole_numbers("--hidden", hidden)
    own = opening.from_factory(arch) if opening.is_factory(arch) else None
    if own and fields:
        raise ValueError("--hidden and --bfloat16 are for our architectures, not for a factory's.")
    blank = own.model if own else sj.models.build(arch, 2, **fields)
    _files.require_writable(outdir)

    if init:
        start = None if Path(init).is_file() else opening.open_model(init, arch if own else None)
        if start is None or not (own or type(start.model) is type(blank)) or prior:
            raise ValueError(f"--init needs a saved {arch} model, and cannot go with --prior.")
        split, model, params = start.read(reading, "train"), start.model, start.params
        if start.info.get("input_range"):
            opening.require_scaled_images(split, dataset)
        model = model.clone(**fields) if fields else model
        image_size = image_size or start.info.get("image_size")
        limits = reading.limits or opening.training_range(start.info)
    else:
        image_size = image_size or (224 if arch == "resnet50" or dataset == "imagenet" else None)
        split = opening.read_data(reading, "train", sj.data.Expected(image_size=image_size))
        opening.require_scaled_images(split, dataset)
        model = own.model if own else defaults.new_model(arch, dataset, split, sigma, **fields)
        params, limits = own and own.params, reading.limits
    say(f"Training {arch} on {len(split):,} examples of {dataset}, with {sj.devices.describe()}:")
    say(options.settings_line(**chosen.to_json(), seed=seed))

    info = {"dataset": defaults.dataset_name(dataset), "image_size": image_size}
    common: dict[str, Any] = {"params": params, "info": info | {"value_range": limits}}
    common |= {"out": outdir, "overwrite": overwrite, "progress": options.show_progress()}
    key, code = defaults.key_for("train", seed), f" --arch {arch}" if own else ""
    if prior:
        options.ignored(
            "a posterior is saved every 20", checkpoint_seconds=checkpoint_seconds != 20
        )
        sj.training.train_posterior(key, model, split, chosen, prior=prior, **common)
        say(f"Saved the posterior in {outdir}. Next: smoothjax bound {outdir} {dataset}{code}")
        return
    last = sj.train(
        key, model, split, chosen, checkpoint_seconds=checkpoint_seconds, **common
    ).history[-1]
    say(
        f"Saved the model in {outdir}. Last epoch: loss {last['loss']:.4f}, "
        f"training accuracy under noise {last['accuracy']:.1%}."
    )


def _warn_of_idle_options(recipe: Any, given: dict[str, Any]) -> None:
    idle = {
        f"the schedule is {recipe.schedule}": {
            "lr_step_size": recipe.schedule != "step",
            "gamma": recipe.schedule == "cosine",
        },
        "--penalty-weight is 0": dict.fromkeys(
            ("penalty", "penalty_every"), not recipe.penalty_weight
        ),
        "--s2o is none": {"s2o_weight": recipe.s2o == "none"},
    }
    for reason, flags in idle.items():
        options.ignored(reason, **{name: unused for name, unused in flags.items() if name in given})


def _pairs(settings: list[str]) -> dict[str, Any]:
    found = {}
    for setting in settings:
        name, equals, text = setting.partition("=")
        if not equals:
            raise ValueError(f"--option takes NAME=VALUE, got {setting!r}.")
        try:
            found[name.replace("-", "_")] = json.loads(text)
        except ValueError:
            found[name.replace("-", "_")] = text
    return found
