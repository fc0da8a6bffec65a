"""`inferaudit bank`: its flags."""

import sys
from typing import Annotated

import typer
from typer import Argument, Option

import inferaudit
from inferaudit.cli import options
from inferaudit.text import printable


def bank(
    paths: Annotated[
        list[str] | None, Argument(metavar="[PATH...]", help=".npy, safetensors or hidden dumps, or their folders.")
    ] = None,
    cache_dir: Annotated[
        str | None, Option(metavar="DIR", help="A folder with features.f16.npy. Prints JSON, and updates the manifest.")
    ] = None,
    chunk: Annotated[int | None, Option(metavar="ROWS", help="Rows per task, instead of --shard-size.")] = None,
    no_update_manifest: Annotated[bool, Option("--no-update-manifest", help="Leave the manifest as it is.")] = False,
    no_torn_check: Annotated[
        bool, Option("--no-torn-check", help="For sparse features: allow pages of zeros.")
    ] = False,
    unit_norm: Annotated[bool, Option("--unit-norm", help="Also flag rows whose length is not 1.")] = False,
    max_fills: Annotated[int | None, Option(metavar="N", help="Merge the nearest ranges into N commands.")] = None,
    output: Annotated[str | None, Option("--output", "--report", metavar="FILE", help="Write the JSON report.")] = None,
    as_json: options.Json = False,
    html: options.Html = None,
    ray: options.Ray = None,
    workers: options.Workers = None,
    shard_size: options.ShardSize = options.SHARD_SIZE,
    work_dir: options.WorkDir = None,
) -> None:
    """Verify a feature bank, and say which ranges to repair.

    \b
    Example:
      inferaudit bank --cache-dir cache --max-fills 4
    """
    from inferaudit.cli.output import check_destination, deliver

    check_destination("--output", output)
    check_destination("--html", html)
    report = inferaudit.verify_bank(
        paths or (),
        cache_dir=cache_dir,
        chunk=chunk,
        update_manifest=not no_update_manifest,
        torn=not no_torn_check,
        unit_norm=unit_norm,
        max_fills=max_fills,
        execution=options.execution(ray, workers, shard_size, work_dir),
    )
    deliver(report, output, as_json or cache_dir is not None, html)
    if cache_dir is None and not as_json:
        from inferaudit.cli.bank_view import show

        show(report)
    elif sys.stderr.isatty():
        from inferaudit.bank import wording

        print(printable(wording.answer(report)), file=sys.stderr)
    raise typer.Exit(0 if report.complete else 1)
