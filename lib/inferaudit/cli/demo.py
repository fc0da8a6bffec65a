"""`inferaudit demo`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from inferaudit.errors import InputError


def demo(
    out: Annotated[str, Option(metavar="DIR", help="The folder to write to: it gets the pages and samples.")] = "demo",
) -> None:
    """What do the answers look like?

    \b
    Example:
      inferaudit demo --out demo

    Runs the commands on small samples, and writes their pages. The examples in every command's help run in DIR/samples.
    """
    from inferaudit.cli.demo_pages import run_demo
    from inferaudit.report.terminal import say

    if "://" in out:
        raise InputError("--out takes a local folder")
    folder = Path(out).expanduser()
    for question, answer in run_demo(folder):
        say(question, "bold")
        say(answer)
    say()
    say("The samples' timings are simulated. Each page says where its sample comes from.", "dim")
    say(f"To try the examples in each command's --help, go to {folder / 'samples'}")
    say(f"Open {folder / 'index.html'}")
