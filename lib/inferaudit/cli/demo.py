"""`inferaudit demo`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from inferaudit.errors import InputError


def demo(out: Annotated[str, Option(metavar="DIR", help="Where to write the pages and samples.")] = "demo") -> None:
    """Run every analysis on small samples, and write the pages.

    \b
    Example:
      inferaudit demo --out demo
    """
    from inferaudit.cli.demo_pages import run_demo
    from inferaudit.report.terminal import say

    if "://" in out:
        raise InputError("--out takes a local folder")
    folder = Path(out).expanduser()
    for job, answer, origin in run_demo(folder):
        say(job, "bold")
        say(answer)
        say(origin, "dim")
    say()
    say(f"Open {folder / 'index.html'}")
