"""`inferaudit replay`: its flags, and the variables that stand for them."""

import sys
from typing import Annotated

import typer
from typer import Argument, Option

import inferaudit
from inferaudit.cli import options
from inferaudit.runtime.execute.execution import Execution
from inferaudit.text import printable


def replay(
    model: Annotated[str, Argument(metavar="MODEL", help="A Hugging Face name or folder, or a GGUF file.")],
    corpus: Annotated[
        str, Option(metavar="FILE|DIR", envvar="MEMRA_PROMPT_FILE", help="UTF-8 text, or a folder of documents.")
    ],
    draft: Annotated[str | None, Option(metavar="MODEL", help="A draft model, for a model with no MTP head.")] = None,
    k: Annotated[int, Option("--k", metavar="N", envvar="MEMRA_REPLAY_K", help="Drafts in a chain.")] = 4,
    stride: Annotated[int, Option(metavar="N", envvar="MEMRA_REPLAY_STRIDE", help="Score every Nth position.")] = 16,
    chunk: Annotated[int, Option(metavar="N", envvar="MEMRA_REPLAY_CHUNK", help="Tokens in a forward pass.")] = 512,
    max_tokens: Annotated[
        int | None,
        Option(metavar="N", envvar="MEMRA_REPLAY_T", help="Of each file; 0 is all. Default: all, 65536 in a folder."),
    ] = None,
    dump: Annotated[
        str | None, Option(metavar="FILE|DIR", envvar="MEMRA_REPLAY_DUMP", help="Write the draft rows.")
    ] = None,
    hidden_dump: Annotated[
        str | None, Option(metavar="FILE|DIR", envvar="MEMRA_REPLAY_HDUMP", help="Write the hidden states, in bf16.")
    ] = None,
    gate: Annotated[
        bool, Option(envvar="MEMRA_REPLAY_GATE", help="Check the start at another chunk size. Exit 3 if it differs.")
    ] = False,
    dtype: Annotated[str | None, Option(metavar="TYPE", help="float32, bfloat16 or float16.")] = None,
    full_prec: Annotated[
        bool, Option("--full-prec", envvar="MEMRA_FULL_PREC", help="Use bfloat16, unless --dtype is given.")
    ] = False,
    device: Annotated[str | None, Option(metavar="NAME", help="A torch device, such as cpu or cuda.")] = None,
    output: options.Output = None,
    as_json: options.Json = False,
    ray: options.Ray = None,
    workers: Annotated[
        int | None, Option(metavar="N", help="Copies of the model on Ray. Default: one for each GPU, or each node.")
    ] = None,
) -> None:
    """Run a model and its drafter over a corpus, and write dumps.

    \b
    Example:
      inferaudit replay openai-community/gpt2 --draft distilbert/distilgpt2 --corpus book.txt --dump book.jsonl
    """
    from inferaudit.acceptance.table import engine_table
    from inferaudit.cli.output import check_destination, deliver
    from inferaudit.replay.wording import DONE

    check_destination("--output", output)
    check_destination("--dump", dump, folder=True)
    check_destination("--hidden-dump", hidden_dump, folder=True)

    stream = sys.stderr if as_json else sys.stdout

    def log(line: str) -> None:
        print(printable(line), file=stream, flush=True)

    report = inferaudit.replay_corpus(
        model,
        corpus,
        draft=draft,
        k=k,
        stride=stride,
        chunk=chunk,
        max_tokens=max_tokens,
        dump=dump,
        hidden_dump=hidden_dump,
        gate=gate,
        dtype=dtype or ("bfloat16" if full_prec else None),
        device=device,
        execution=Execution(ray, workers, progress=True),
        log=log,
    )
    for finding in report.findings:
        place = "".join(f"{part}:" for part in (finding.path, finding.line) if part)
        print(printable(f"{place} {finding.severity}: {finding.message} [{finding.code}]".strip()), file=sys.stderr)
    deliver(report, output, as_json)
    if report.acceptance and report.acceptance.valid:
        for line in [] if as_json else engine_table(report.acceptance).splitlines():
            log(line)
        if dump:
            log(f"wrote {sum(document.rows or 0 for document in report.documents)} rows -> {dump}")
    if report.folder and report.complete:
        log(DONE)
    raise typer.Exit(3 if report.gate_failed else 0 if report.complete else 1)
