"""`smoothjax train`."""

import dataclasses
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from smoothjax._reporting import say
from smoothjax.cli import options
from smoothjax.cli.recipe import Changes

if TYPE_CHECKING:
    from smoothjax.data import Split
    from smoothjax.training import Recipe


@dataclasses.dataclass(frozen=True)
class _Job:
    """What is trained on what, and where it is saved."""

    reading: options.Reading
    arch: Annotated[
        str,
        Argument(
            metavar="ARCH",
            help="mlp, lenet, convnet, convnet3, strided<width>x<depth>, cifar_resnet<depth>, "
            "resnet18, resnet50, preact_resnet18, unet, denoiser, or module:factory.",
        ),
    ]
    outdir: options.Outdir
    sigma: Annotated[
        float,
        Option("--sigma", "--noise_sd", "--noise", help="Standard deviation of the input noise."),
    ]
    changes: Changes
    recipe: Annotated[
        str | None,
        Option(
            help="paper, best, s2o or finetune. It gives the defaults of the options above. By "
            "default paper, and finetune for --init without --lr."
        ),
    ] = None
    init: Annotated[
        str | None, Option(help="Fine-tune this saved model, keeping its normalisation.")
    ] = None
    seed: options.Seed = 0
    overwrite: options.Overwrite = False
    checkpoint_seconds: Annotated[float, Option(min=0, help="Time between checkpoints.")] = 20

    def announce(self, split: "Split", recipe: "Recipe") -> None:
        """Print the settings."""
        from smoothjax import devices

        dataset, hardware = self.reading.dataset, devices.describe()
        say(f"Training {self.arch} on {len(split):,} examples of {dataset}, with {hardware}:")
        say(options.settings_line(**recipe.to_json(), seed=self.seed))

    def saving(self, **info: Any) -> dict[str, Any]:
        """The arguments on saving that every kind of training takes."""
        from smoothjax.training import defaults

        return {
            "info": {"dataset": defaults.dataset_name(self.reading.dataset), **info},
            "out": self.outdir,
            "overwrite": self.overwrite,
            "progress": options.show_progress(),
        }


@dataclasses.dataclass(frozen=True)
class _Watching:
    """How a run is validated and tracked."""

    validation: Annotated[
        str | None,
        Option(
            "--validation",
            "--val",
            help="A share of the training data to hold out, such as 0.1; val for DATASET's own "
            "split; or another data set.",
        ),
    ] = None
    validate_every: Annotated[int, Option(min=1, help="Epochs between validations.")] = 1
    keep_best: Annotated[
        bool, Option("--keep-best", help="End with the epoch that validated best.")
    ] = False
    tensorboard: Annotated[
        Path | None, Option(metavar="DIR", help="Write the curves for TensorBoard.")
    ] = None

    def data(self, reading: options.Reading, training: "Split", info: dict[str, Any]) -> Any:
        """What `train` takes as its `validation`."""
        from smoothjax.cli import opening
        from smoothjax.data import Expected

        if self.validation is None or re.fullmatch(r"\d*\.?\d+", self.validation):
            return self.validation and float(self.validation)
        shown = {"input_shape": training.input_shape, "classes": training.classes}
        expected = Expected.of(info | shown).but(num_classes=training.num_classes or None)
        if self.validation != "val":
            reading = dataclasses.replace(reading, dataset=self.validation)
        split = "val" if self.validation == "val" else "test"
        return opening.read_data(reading, split, expected, training.table)

    def callback(self) -> Any:
        """Prints each validated epoch, and tells TensorBoard of all."""
        from smoothjax.training import tensorboard

        write = tensorboard(self.tensorboard) if self.tensorboard else None

        def tell(epoch: int, record: dict[str, float]) -> None:
            if any(name.startswith("val_") for name in record):
                numbers = options.settings_line(**{k: f"{v:.4g}" for k, v in record.items()})
                say(f"Epoch {epoch}: {numbers}")
            if write:
                write(epoch, record)

        return tell


def train(
    job: _Job,
    watching: _Watching,
    hardware: options.Hardware,
    prior: Annotated[
        str | None,
        Option(help="learnt or random: train a PAC-Bayes posterior, for `smoothjax bound`."),
    ] = None,
    hidden: Annotated[str | None, Option(help="The mlp's widths, such as 256,128.")] = None,
    bfloat16: Annotated[bool, Option("--bfloat16", help="Compute a ResNet in bfloat16.")] = False,
    classifier: Annotated[
        str | None, Option(metavar="MODEL", help="Tune a denoiser for this model, which is frozen.")
    ] = None,
    patch: Annotated[
        int | None, Option(min=8, help="The side of the squares that a denoiser trains on.")
    ] = None,
    workers: Annotated[int | None, Option(hidden=True)] = None,
    print_freq: Annotated[int | None, Option(hidden=True)] = None,
) -> None:
    """Train a model under noise, or a denoiser. The same command again resumes it.

    \b
    Examples:
      smoothjax train mnist mlp model --sigma 0.5 --recipe best --validation 0.1
      smoothjax train prices.csv mlp model --sigma 0.25 --task values --standardize
      smoothjax train photos/ denoiser cleaner --sigma 0.5
      smoothjax train fashion_mnist mlp model --sigma 0 --objective adversarial \\
        --option epsilon=0.1 --s2o exact
    """
    hardware.start()
    options.ignored(
        "there are no loader processes or printed steps", workers=workers, print_freq=print_freq
    )
    fields: dict[str, Any] = {"dtype": "bfloat16"} if bfloat16 else {}
    if hidden is not None:
        fields["hidden"] = options.whole_numbers("--hidden", hidden)
    if job.arch != "denoiser":
        options.ignored("only a denoiser takes it", classifier=classifier, patch=patch)
        _train_model(job, watching, prior, fields)
    elif prior or fields or job.recipe or watching.validation or watching.keep_best:
        raise ValueError(
            "A denoiser takes none of --prior, --hidden, --bfloat16, --recipe and --validation."
        )
    else:
        _train_denoiser(job, watching, classifier, patch)


def _train_model(job: _Job, watching: _Watching, prior: str | None, fields: dict[str, Any]) -> None:
    import smoothjax as sj
    from smoothjax import _files
    from smoothjax.cli import opening
    from smoothjax.data.splits import as_split
    from smoothjax.models import registry
    from smoothjax.training import defaults
    from smoothjax.training.watching import best_epoch

    reading, arch, outdir, dataset = job.reading, job.arch, job.outdir, job.reading.dataset
    # A given rate is taken to be one for SGD.
    name = job.recipe or ("finetune" if job.init and not job.changes.learning_rate else "paper")
    recipe = defaults.named_recipe(name, dataset, arch, job.sigma)
    own = opening.from_factory(arch) if opening.is_factory(arch) else None
    if own and fields:
        raise ValueError("--hidden and --bfloat16 are for our architectures, not for a factory's.")
    blank = own.model if own else sj.models.build(arch, 2, **fields)
    _files.require_writable(outdir)

    if job.init:
        start = (
            None
            if Path(job.init).is_file()
            else opening.open_model(job.init, arch if own else None)
        )
        network = start and getattr(start.model, "network", start.model)  # of a regressor
        if start is None or not (own or type(network) is type(blank)) or prior:
            raise ValueError(f"--init needs a saved {arch} model, and cannot go with --prior.")
        split, model, params = start.read(reading, "train"), start.model, start.params
        if start.info.get("input_range"):
            opening.require_scaled_images(split, dataset)
        model, expected = (
            model.clone(**fields) if fields else model,
            sj.data.Expected.of(start.info),
        )
    else:
        size = 224 if arch in registry.IMAGENET or dataset == "imagenet" else None
        expected = sj.data.Expected(image_size=size).but(
            task="positions" if arch == "unet" else None
        )
        split = as_split(opening.read_data(reading, "train", expected))
        opening.require_scaled_images(split, dataset)
        model = own.model if own else defaults.new_model(arch, dataset, split, job.sigma, **fields)
        params = own and own.params
    if split.task != "classes" and name in ("paper", "best") and job.recipe != "paper":
        recipe = sj.training.task_recipe(job.sigma, len(split))
    recipe = job.changes.applied_to(recipe)
    recipe = recipe.replace(
        objective_options=recipe.objective_options | job.changes.objective_options
    )
    job.announce(split, recipe)

    info = {
        "image_size": reading.image_size or expected.image_size,
        "value_range": reading.limits or expected.training_range,
    }
    info |= options.given(ignored_label=expected.ignore) | options.given(
        ignored_label=reading.ignore
    )
    key, saving = defaults.key_for("train", job.seed), job.saving(**info)
    if prior:
        if watching != _Watching():
            raise ValueError("--prior needs every example for its bound, so it has no validation.")
        is_changed = job.checkpoint_seconds != 20
        options.ignored("a posterior is saved every 20", checkpoint_seconds=is_changed)
        sj.training.train_posterior(key, model, split, recipe, prior=prior, params=params, **saving)
        code = f" --arch {arch}" if own else ""
        say(f"Saved the posterior in {outdir}. Next: smoothjax bound {outdir} {dataset}{code}")
        return
    _, history = sj.train(
        key,
        model,
        split,
        recipe,
        params=params,
        checkpoint_seconds=job.checkpoint_seconds,
        validation=watching.data(reading, split, info | {"label_task": split.task}),
        validate_every=watching.validate_every,
        keep_best=watching.keep_best,
        callback=watching.callback(),
        **saving,
    )
    epoch = best_epoch(history) if watching.keep_best else len(history)
    which, record = (
        f"Best epoch, {epoch}" if watching.keep_best else "Last epoch",
        history[epoch - 1],
    )
    if "accuracy" in record:
        score = f"training accuracy under noise {record['accuracy']:.1%}"
    else:
        score = f"mean absolute error under noise {record['error']:.4g}"
    say(f"Saved the model in {outdir}. {which}: loss {record['loss']:.4f}, {score}.")


def _train_denoiser(
    job: _Job, watching: _Watching, classifier: str | None, patch: int | None
) -> None:
    import smoothjax as sj
    from smoothjax import _files
    from smoothjax.cli import opening
    from smoothjax.data.images import ImageSplit
    from smoothjax.training import defaults

    _files.require_writable(job.outdir)
    frozen = opening.open_model(classifier) if classifier else None
    if frozen:
        split = frozen.data(job.reading, "train", labelled=False)
    else:
        split = opening.read_data(job.reading, "train", sj.data.Expected(), labelled=False)
        if isinstance(split, ImageSplit) and not (job.reading.image_size or split.has_one_size()):
            expected = sj.data.Expected(image_size=224)
            split = opening.read_data(job.reading, "train", expected, labelled=False)
    opening.require_scaled_images(split, job.reading.dataset)
    recipe = sj.training.denoiser_recipe(job.sigma)
    recipe = recipe.replace(learning_rate=recipe.learning_rate / 4) if job.init else recipe
    job.announce(split, recipe := job.changes.applied_to(recipe))
    sj.training.train_denoiser(
        defaults.key_for("train", job.seed),
        split,
        recipe,
        classifier=(frozen.model, frozen.params) if frozen else None,
        start=sj.load_model(job.init)[:2] if job.init else None,
        patch=patch,
        loss=job.changes.objective_options,
        checkpoint_seconds=job.checkpoint_seconds,
        callback=watching.callback(),
        **job.saving(),
    )
    say(f"Saved the denoiser in {job.outdir}. Give it to other commands with --denoiser.")
