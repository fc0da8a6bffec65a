"""`inferaudit ingest`: its flags."""

from typing import Annotated

import typer
from typer import Argument, Option

import inferaudit
from inferaudit.cli import options


def ingest(
    paths: Annotated[list[str], Argument(metavar="PATH...", help="Files, folders or globs.")],
    store: Annotated[str, Option(metavar="DIR", help="The evidence store. It is made if need be.")],
    run_id: Annotated[str | None, Option(metavar="NAME", help="File these runs under a name of yours.")] = None,
    inputs: Annotated[str | None, Option(metavar="FILE", help="AIPerf's inputs.json, if it is elsewhere.")] = None,
    format_name: Annotated[
        str | None, Option("--format", metavar="NAME", help="Read only this format. Default: tell by content.")
    ] = None,
    column: options.Column = None,
    label: options.Label = None,
    label_from: options.LabelFrom = None,
    labels_file: options.LabelsFile = None,
    allow_key: options.AllowKey = None,
    max_line_bytes: Annotated[str, Option(metavar="SIZE", help="Limit: a trace or record line.")] = "16MiB",
    max_document_bytes: Annotated[str, Option(metavar="SIZE", help="Limit: a result document.")] = "1GiB",
    max_nesting: Annotated[int, Option(metavar="N", help="Limit: the depth of JSON.")] = 64,
    max_session_id_length: Annotated[int, Option(metavar="N", help="Limit: a session id in inputs.json.")] = 256,
    max_turns: Annotated[int, Option(metavar="N", help="Limit: the turns of a session.")] = 10_000,
    output: options.Output = None,
    as_json: options.Json = False,
    ray: options.Ray = None,
    workers: options.Workers = None,
    shard_size: options.ShardSize = options.SHARD_SIZE,
    work_dir: options.WorkDir = None,
) -> None:
    """Add traces and benchmark results to a store, and audit them.

    Reads vLLM, SGLang, AIPerf, GuideLLM and inference-perf results, and Mooncake, Bailian, Azure, BurstGPT and Vidur
    traces. --column reads a format of your own.

    \b
    Example:
      inferaudit ingest results --store store
    """
    from inferaudit.cli.ingest_view import show
    from inferaudit.cli.output import check_destination, deliver

    check_destination("--output", output)
    check_destination("--store", store, folder=True)
    limits = {
        "max_line_bytes": options.byte_size("--max-line-bytes", max_line_bytes),
        "max_document_bytes": options.byte_size("--max-document-bytes", max_document_bytes),
        "max_nesting": max_nesting,
        "max_session_id_length": max_session_id_length,
        "max_turns": max_turns,
    }
    execution = options.execution(ray, workers, shard_size, work_dir)
    report = inferaudit.ingest_files(
        paths,
        store,
        run_id=run_id,
        inputs=inputs,
        format=format_name,
        columns=options.pairs("--column", column),
        label=options.pairs("--label", label),
        label_from=label_from,
        labels_file=labels_file,
        allow_keys=allow_key,
        limits=limits,
        execution=execution,
    )
    deliver(report, output, as_json)
    if not as_json:
        show(report)
    raise typer.Exit(1 if any(file.status == "rejected" for file in report.files) else 0)
