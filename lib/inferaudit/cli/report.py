"""`inferaudit report`."""

import re
from typing import Annotated

from typer import Argument, Option

import inferaudit
from inferaudit import flags
from inferaudit.cli.job_command import PAGE_SIGNATURE
from inferaudit.text import printable


def report(
    file: Annotated[str, Argument(metavar="FILE.json", help="What --output wrote.")],
    html: Annotated[
        str | None, Option(metavar="FILE", help="Write one self-contained page with plots. Default: beside the report.")
    ] = None,
) -> None:
    """What does a saved report look like as a page?

    \b
    Example:
      inferaudit report ../regime.json --html regime.html
    """
    from inferaudit.runtime import storage

    if not html and (file == "-" or storage.is_stream(file)):
        raise inferaudit.InputError("A report from a pipe needs --html FILE")
    html = html or re.sub(r"(?i)(\.json)?(\.gz|\.zst)?$", "", file, count=1) + ".html"
    flags.claim_file("--html", html, PAGE_SIGNATURE)
    storage.write(html, [inferaudit.draw_report(file).encode()])
    print(printable(f"Wrote {html}\nOpen it in a browser."))
