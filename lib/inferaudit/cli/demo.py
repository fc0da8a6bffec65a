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
    from inferaudit.cli.terminal import say, verbatim
    from inferaudit.demo import run_demo

    if "://" in out:
        raise InputError("--out takes a local folder")
    folder = Path(out).expanduser()
    for page in run_demo(folder):
        say(page.command, "bold")
        say(page.answer)
        say(page.banner or "", "dim")
    say()
    verbatim(f"Open {folder / 'index.html'}")
