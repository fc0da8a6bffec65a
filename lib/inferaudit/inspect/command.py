"""`inferaudit inspect`: its flags."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument

import inferaudit
from inferaudit import flags

if TYPE_CHECKING:
    from inferaudit.inspect.report import InspectReport

DEMOS = [
    flags.Demo(
        "What is in this folder?",
        "sweep server.log dumps embeddings attempts",
        "Some samples are real vLLM output, some simulated.",
    )
]


def command(
    shared: flags.Shared,
    paths: Annotated[list[str], Argument(metavar="PATH...", help="Files, folders or globs.")],
) -> "InspectReport":
    """What are these files, and which command should I run?

    \b
    Example:
      inferaudit inspect sweep

    Looks only at names and first bytes, and prints commands that are ready to paste.
    """

    return inferaudit.inspect_files(paths, execution=shared.execution)
