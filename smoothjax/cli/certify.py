"""`smoothjax certify` and `smoothjax predict`."""

import re
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from smoothjax.cli import options

Sigma = Annotated[float, Argument(metavar="SIGMA", help="Standard deviation of the input noise.")]
Outfile = Annotated[Path, Argument(metavar="OUTFILE", help="The log to write or resume.")]
WeightSigma = Annotated[
    str | None,
    Option(
        help="Weight noise: a standard deviation, a relative level such as 2%, or auto (the "
        "sharpness search, on training data). By default the checkpoint's."
    ),
]
Batch = Annotated[int | None, Option(min=1, help="Forward evaluations a step.")]
Skip = Annotated[int, Option(min=1, help="Take every this-many-th example.")]
Max = Annotated[int, Option("--max", min=-1, help="Stop before this index; -1 for the end.")]
SplitName = Annotated[str, Option("--split", help="train or test.")]
Votes = Annotated[int, Option("--N", "--n", help="Votes for each input.")]
Alpha = Annotated[float, Option(help="The failure probability for each input.")]
Shard = Annotated[
    str | None, Option(metavar="I/K", help="Do part I of K, counted from 0 or from 1.")
]
Sampler = Annotated[str, Option(help="auto, dense, shared or reference.")]
Precision = Annotated[str, Option(help="Of products on accelerators: highest, high or default.")]
CheckpointSeconds = Annotated[float, Option(min=0, help="Time between saves of partial counts.")]


def certify(
    dataset: options.Dataset,
    model: options.Model,
    sigma: Sigma,
    outfile: Outfile,
    weight_sigma: WeightSigma = None,
    batch: Batch = None,
    skip: Skip = 1,
    stop: Max = -1,
    split: SplitName = "test",
    n0: Annotated[int, Option("--N0", "--n0", help="Votes that select the class.")] = 100,
    n: Votes = 100_000,
    alpha: Alpha = 0.001,
    formula: Annotated[str, Option(help="gaussian (tight) or kl (the paper's).")] = "gaussian",
    runner_up: Annotated[
        bool, Option("--runner-up", help="Bound the runner-up class separately.")
    ] = False,
    radius: Annotated[
        float | None,
        Option("--radius", "--at", help="Decide only this radius, stopping early, within N votes."),
    ] = None,
    seed: options.Seed = 0,
    shard: Shard = None,
    overwrite: options.Overwrite = False,
    sampler: Sampler = "auto",
    precision: Precision = "highest",
    checkpoint_seconds: CheckpointSeconds = 10,
    arch: options.Arch = None,
    normalization: options.Normalization = None,
    image_size: options.ImageSize = None,
    value_range: options.ValueRange = None,
    gpu: options.Gpu = None,
    coordinator: options.Coordinator = None,
    num_processes: options.NumProcesses = 1,
    process_id: options.ProcessId = 0,
) -> None:
    """Certify a radius for each example. The same command again resumes the log.

    \b
    Examples:
      smoothjax certify mnist model 0.5 mnist.tsv
      smoothjax certify mnist model 0.5 quick.tsv --radius 1.0
      smoothjax certify cifar10 checkpoint.pth.tar 0.25 out.tsv --skip 20 \\
        --normalization cifar10 --weight-sigma 2%
    """
    _run(**locals())


def predict(
    dataset: options.Dataset,
    model: options.Model,
    sigma: Sigma,
    outfile: Outfile,
    weight_sigma: WeightSigma = None,
    batch: Batch = None,
    skip: Skip = 1,
    stop: Max = -1,
    split: SplitName = "test",
    n: Votes = 100_000,
    alpha: Alpha = 0.001,
    seed: options.Seed = 0,
    shard: Shard = None,
    overwrite: options.Overwrite = False,
    sampler: Sampler = "auto",
    precision: Precision = "highest",
    checkpoint_seconds: CheckpointSeconds = 10,
    arch: options.Arch = None,
    normalization: options.Normalization = None,
    image_size: options.ImageSize = None,
    value_range: options.ValueRange = None,
    gpu: options.Gpu = None,
    coordinator: options.Coordinator = None,
    num_processes: options.NumProcesses = 1,
    process_id: options.ProcessId = 0,
) -> None:
    """Predict each example's class, or abstain. The same command again resumes the log.

    \b
    Example:
      smoothjax predict mnist model 0.5 predictions.tsv --N 1000
    """
    _run(**locals(), predict=True)


def _run(
    *,
    dataset: str,
    model: str,
    outfile: Path,
    weight_sigma: str | None,
    batch: int | None,
    skip: int,
    stop: int,
    split: str,
    seed: int,
    shard: str | None,
    arch: str | None,
    normalization: str | None,
    image_size: int | None,
    value_range: str | None,
    gpu: str | None,
    coordinator: str | None,
    num_processes: int,
    process_id: int,
    **settings: Any,
) -> None:
    """`settings` go to `certify_dataset` as they are."""
    parts = re.fullmatch(r"(\d+)/(\d+)", shard or "0/1")
    if not parts:
        raise ValueError(f"--shard takes I/K, such as 0/4; got {shard!r}.")
    options.start_jax(gpu, coordinator, num_processes, process_id)
    import smoothjax as sj
    from smoothjax.results import logs
    from smoothjax.studies import certification, setups, subjects

    if sj.devices.is_writer():
        with certification.claim(outfile):  # Fail now, not after loading and searching.
            pass
    subject = subjects.open_subject(model, arch, normalization)
    reading = image_size, options.value_range(value_range)
    data = subject.data(dataset, split, *reading)
    indices = range(0, len(data) if stop < 0 else min(stop, len(data)), skip)
    if not indices:
        raise ValueError("--max 0 leaves no examples. It is the index to stop before.")

    level: Any = weight_sigma
    origin = "given"
    if weight_sigma is None:
        level = 0.0 if subject.weight_sigma is None else subject.weight_sigma
        origin = "the model records none" if subject.weight_sigma is None else "from the checkpoint"
    elif weight_sigma == "auto":
        stored = None if settings["overwrite"] else logs.read_settings(outfile)
        origin = "auto"
        if stored and stored.get("weight_sigma_origin") == origin and outfile.exists():
            level = stored["settings"]["weight_sigma"]
        else:
            print("Searching for the weight noise on training data.", flush=True)
            level = subject.tolerated_sigma(dataset, subject.data(dataset, "train", *reading), seed)
    shown = {
        name: value for name, value in settings.items() if name in _SHOWN and value is not False
    }
    noise = level if isinstance(level, str | float) else "the prior's relative level"
    print(f"{len(indices):,} {split} examples of {dataset}, with {sj.devices.describe()}:")
    print(
        options.settings_line(**shown, seed=seed, shard=shard, weight_sigma=f"{noise} ({origin})"),
        flush=True,
    )
    log = sj.certify_dataset(
        setups.key_for("certify", seed),
        subject.model,
        subject.params,
        data,
        outfile,
        weight_sigma=level,
        indices=indices,
        shard=(int(parts[1]), int(parts[2])),
        batch_size=batch,
        info={
            "dataset": setups.dataset_name(dataset),
            "split": split,
            "weight_sigma_origin": origin,
        },
        progress=options.show_progress(),
        **settings,
    )
    if sj.devices.is_writer():
        print(f"\n{sj.results.report([log])}", end="")


_SHOWN = ("sigma", "n0", "n", "alpha", "formula", "runner_up", "radius", "sampler", "precision")
