"""`smoothjax certify` and `smoothjax predict`."""

import dataclasses
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from smoothjax._reporting import say
from smoothjax.cli import options

if TYPE_CHECKING:
    from smoothjax.cli.opening import OpenedModel


@dataclasses.dataclass(frozen=True)
class _Job:
    """Which model votes on which examples, and into which log."""

    reading: options.Reading
    source: options.Opening
    sigma: Annotated[
        float, Argument(metavar="SIGMA", help="Standard deviation of the input noise.")
    ]
    outfile: Annotated[Path, Argument(metavar="OUTFILE", help="The log to write or resume.")]
    selection: options.Selection
    hardware: options.Hardware
    weight_sigma: Annotated[
        str | None,
        Option(
            help="Weight noise: a standard deviation, a relative level such as 2%, or auto (the "
            "sharpness search, on training data). By default the checkpoint's."
        ),
    ] = None
    noise_kind: options.NoiseKind = None
    n: Annotated[int, Option("--N", "--n", help="Votes for each input.")] = 100_000
    alpha: Annotated[float, Option(help="The failure probability for each input.")] = 0.001
    seed: options.SecretSeed = None
    shard: Annotated[
        str | None, Option(metavar="I/K", help="Do part I of K, counted from 0 or from 1.")
    ] = None
    overwrite: options.Overwrite = False
    batch: Annotated[int | None, Option(min=1, help="Forward evaluations a step.")] = None
    sampler: Annotated[str, Option(help="auto, dense, shared or reference.")] = "auto"
    precision: Annotated[
        str, Option(help="Of products on accelerators: highest, high or default.")
    ] = "highest"
    checkpoint_seconds: Annotated[
        float, Option(min=0, help="Time between saves of partial counts.")
    ] = 10

    def run(self, procedure: dict[str, Any]) -> None:
        """Print the settings, and give them to `certify_dataset` with those of the `procedure`."""
        parts = re.fullmatch(r"(\d+)/(\d+)", self.shard or "0/1")
        if not parts:
            raise ValueError(f"--shard takes I/K, such as 0/4; got {self.shard!r}.")
        self.hardware.start()
        import smoothjax as sj
        from smoothjax.certification import datasets
        from smoothjax.cli import opening
        from smoothjax.training import defaults

        if sj.devices.is_writer():
            with datasets.claim(self.outfile):  # Fail now, not after loading and searching.
                pass
        opened = opening.open_model(self.source.model, self.source.arch, self.source.normalization)
        dataset, split = self.reading.dataset, self.selection.split
        data = opened.data(self.reading, split)
        indices = self.selection.indices(len(data))
        level, origin = self._weight_noise(opened)
        settings = {"sigma": self.sigma, "n": self.n, "alpha": self.alpha, **procedure}
        settings |= {"sampler": self.sampler, "precision": self.precision}
        settings["noise"] = opened.noise_kind(self.noise_kind)

        what = opened.examples_of(data, split)
        say(f"{len(indices):,} {what} of {dataset}, with {sj.devices.describe()}:")
        noise = level if isinstance(level, str | float) else "the prior's relative level"
        seed = "secret" if self.seed is None else self.seed
        more = {"seed": seed, "shard": self.shard, "weight_sigma": f"{noise} ({origin})"}
        say(options.settings_line(**settings, **more))
        log = sj.certify_dataset(
            None if self.seed is None else defaults.key_for("certify", self.seed),
            opened.model,
            opened.params,
            data,
            self.outfile,
            weight_sigma=level,
            indices=indices,
            shard=(int(parts[1]), int(parts[2])),
            info={
                "dataset": defaults.dataset_name(dataset),
                "split": split,
                "weight_sigma_origin": origin,
            },
            progress=options.show_progress(),
            batch_size=self.batch,
            overwrite=self.overwrite,
            checkpoint_seconds=self.checkpoint_seconds,
            **settings,
        )
        if sj.devices.is_writer():
            print(f"\n{sj.results.report([log])}", end="")

    def _weight_noise(self, opened: "OpenedModel") -> tuple[Any, str]:
        """The level or tree, and where it came from."""
        from smoothjax.results.writing import LogWriter
        from smoothjax.training import defaults

        if self.weight_sigma is None and opened.weight_sigma is None:
            return 0.0, "the model records none"
        if self.weight_sigma is None:
            return opened.weight_sigma, "from the checkpoint"
        if self.weight_sigma != "auto":
            return self.weight_sigma, "given"
        stored = LogWriter.settings_to_resume(self.outfile, self.overwrite)
        if stored and stored.get("weight_sigma_origin") == "auto":
            return stored["settings"]["weight_sigma"], "auto"
        print("Searching for the weight noise on training data.", flush=True)
        training, dataset = opened.data(self.reading, "train"), self.reading.dataset
        if training.undivided:  # The search must not see the data that is then certified.
            raise ValueError(
                f"--weight-sigma auto searches on training data only, and {dataset} has no "
                "separate training split. Add x_train and y_train or a train/ folder, "
                "or give a level."
            )
        model = opened.model, opened.params
        # The search needs no secret, and every shard must find the same level.
        return defaults.tolerated_sigma(self.seed or 0, *model, dataset, training), "auto"


def certify(
    job: _Job,
    n0: Annotated[int, Option("--N0", "--n0", help="Votes that select the class.")] = 100,
    formula: Annotated[str, Option(help="gaussian (tight) or kl (the paper's).")] = "gaussian",
    runner_up: Annotated[
        bool, Option("--runner-up", help="Bound the runner-up class separately.")
    ] = False,
    radius: Annotated[
        float | None,
        Option("--radius", "--at", help="Decide only this radius, stopping early, within N votes."),
    ] = None,
    radii: Annotated[
        str | None, Option(help="Decide only these radii, such as 0.25,0.5, in the same way.")
    ] = None,
) -> None:
    """Certify a radius for each example. The same command again resumes the log.

    \b
    Examples:
      smoothjax certify mnist model 0.5 mnist.tsv
      smoothjax certify mnist model 0.5 table.tsv --radii 0.5,1,1.5
      smoothjax certify cifar10 checkpoint.pth.tar 0.25 out.tsv --skip 20 \\
        --normalization cifar10 --weight-sigma 2%
    """
    grid = None if radii is None else options.numbers("--radii", radii)
    given = options.given(runner_up=runner_up or None, radius=radius, radii=grid)
    job.run({"n0": n0, "formula": formula, **given})


def predict(job: _Job) -> None:
    """Predict each example's class, or abstain. The same command again resumes the log.

    \b
    Example:
      smoothjax predict mnist model 0.5 predictions.tsv --N 1000
    """
    job.run({"predict": True})
