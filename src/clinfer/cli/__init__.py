"""The `clinfer` command."""

import io
import sys

import typer

from clinfer.cli import bench, chat, devices, execute, export, generate, inspect, profile, run, serve, tune
from clinfer.cli.terminal import explain, printable
from clinfer.errors import Error

app = typer.Typer(
    help="Runs neural networks on any OpenCL device.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (devices.devices, run.run, bench.bench, profile.profile, inspect.inspect, generate.generate, chat.chat):
    app.command()(command)
app.command()(serve.serve)
app.command()(tune.tune)
app.command()(export.export)
# Options after the program's name are the program's own.
app.command("exec", context_settings={"allow_interspersed_args": False})(execute.execute)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a console may lack a character of a model's names
    try:
        app(prog_name="clinfer")
    except Error as failure:
        sys.exit(f"clinfer: {printable(explain(failure))}")
