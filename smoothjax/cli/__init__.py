"""The command line. These modules parse and print; JAX is imported only once a command runs."""

import io
import sys
from typing import Annotated

import typer

import smoothjax
from smoothjax.cli import adapt, attack, bound, certify, export, importing, report, scan, train
from smoothjax.cli.options import plain

app = typer.Typer(
    help="""Certify that small changes to an input cannot change a model's answer.

\b
Example:
  smoothjax train digits mlp model --sigma 0.25 --weight-sigma 5%
  smoothjax certify digits model 0.25 digits.tsv
  smoothjax report digits.tsv --plot digits.png

\b
Exit codes: 0 done, 2 bad arguments or input, 3 a file cannot be read or
written, 4 training diverged, 130 and 143 stopped by SIGINT and SIGTERM.""",
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command("scan")(plain(scan.scan))
app.command("adapt")(plain(adapt.adapt))
app.command("train")(plain(train.train))
app.command("certify")(plain(certify.certify))
app.command("predict")(plain(certify.predict))
app.command("report")(plain(report.report))
app.command("export")(plain(export.export))
app.command("import")(plain(importing.import_weights))
app.command("bound")(plain(bound.bound))
app.command("attack")(plain(attack.attack))


def _print_version(asked: bool) -> None:
    if asked:
        print(f"smoothjax {smoothjax.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print it.")
    ] = False,
) -> None:
    pass


def main() -> None:
    """The `smoothjax` program."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # A file's name need not be valid text.
        sys.stdout.reconfigure(errors="backslashreplace")
    app(prog_name="smoothjax")
