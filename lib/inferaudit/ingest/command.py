"""`inferaudit ingest`: its flags."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import inferaudit
from inferaudit import flags

if TYPE_CHECKING:
    from inferaudit.ingest.report import IngestReport

DEMOS = [
    flags.Demo("Are my results sound?", "sweep --store store", flags.REAL_VLLM),
    flags.Demo("How large a prefix cache do I need?", "chat-trace.jsonl --kv-tokens 50000", page="trace"),
]


def command(
    shared: flags.Shared,
    reading: flags.ReadingOptions,
    paths: Annotated[list[str], Argument(metavar="PATH...", help="Files, folders or globs.")],
    store: Annotated[str | None, flags.STORE] = None,
    kv_tokens: Annotated[
        int | None, Option(metavar="N", help="The KV cache's size in tokens: give a trace's hit rate there.")
    ] = None,
    run_id: Annotated[str | None, Option(metavar="NAME", help="File these runs under a name of yours.")] = None,
    inputs: Annotated[str | None, Option(metavar="FILE", help="AIPerf's inputs.json, if it is elsewhere.")] = None,
    format_name: Annotated[
        str | None, Option("--format", metavar="NAME", help="Read only this format. Default: tell by content.")
    ] = None,
    max_line_bytes: Annotated[str, Option(metavar="SIZE", help="Limit: a trace or record line.")] = "16MiB",
    max_document_bytes: Annotated[str, Option(metavar="SIZE", help="Limit: a result document.")] = "1GiB",
    max_nesting: Annotated[int, Option(metavar="N", help="Limit: the depth of JSON.")] = 64,
    max_session_id_length: Annotated[int, Option(metavar="N", help="Limit: a session id in inputs.json.")] = 256,
    max_turns: Annotated[int, Option(metavar="N", help="Limit: the turns of a session.")] = 10_000,
) -> "IngestReport":
    """Are my files sound, and what cache does a trace need?

    \b
    Examples:
      inferaudit ingest sweep --store store
      inferaudit ingest chat-trace.jsonl --kv-tokens 200000

    Checks each file, and describes a trace's load, lengths and prefixes. With --store, keeps the runs for compare and
    predict. Reads vLLM and SGLang results, saved or printed, vLLM's auto_tune, AIPerf, GuideLLM, inference-perf and
    LLMPerf, and Mooncake, Bailian, Azure, BurstGPT and Vidur traces. --column reads a format of your own.
    """

    if store is not None:
        flags.require_absolute_in_ray_job("--store", store)
    limits = {
        "max_line_bytes": flags.byte_size("--max-line-bytes", max_line_bytes),
        "max_document_bytes": flags.byte_size("--max-document-bytes", max_document_bytes),
        "max_nesting": max_nesting,
        "max_session_id_length": max_session_id_length,
        "max_turns": max_turns,
    }
    return inferaudit.ingest_files(
        paths,
        store,
        kv_tokens=kv_tokens,
        run_id=run_id,
        inputs=inputs,
        format=format_name,
        limits=limits,
        execution=shared.execution,
        **reading,
    )
