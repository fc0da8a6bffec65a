"""`inferaudit replay`: its flags, and the variables that stand for them."""

import os
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import inferaudit
from inferaudit import flags
from inferaudit.text import printable

if TYPE_CHECKING:
    from inferaudit.replay.report import ReplayReport

_CORPUS_VARIABLE = "MEMRA_PROMPT_FILE"
SHARED_FLAGS = {
    "workers": Annotated[
        int | None,
        Option(metavar="N", help="Tasks at a time: copies of the model on Ray. Default: one for each GPU or node."),
    ],
    "shard_size": None,
    "work_dir": None,
}


def command(
    shared: flags.Shared,
    model: Annotated[str, Argument(metavar="MODEL", help="A Hugging Face name or folder, or a GGUF file.")],
    path: Annotated[str | None, Argument(metavar="CORPUS", help="UTF-8 text, chat JSONL, or a folder.")] = None,
    corpus: Annotated[
        str | None, Option(metavar="FILE|DIR", envvar=_CORPUS_VARIABLE, help="Another way to give CORPUS.")
    ] = None,
    draft: Annotated[
        str | None, Option(metavar="MODEL", help="A draft model, or ngram. Default: the model's MTP head.")
    ] = None,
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
    dtype: Annotated[str | None, Option(metavar="TYPE", help="The number type: float32, bfloat16 or float16.")] = None,
    full_prec: Annotated[
        bool, Option("--full-prec", envvar="MEMRA_FULL_PREC", help="Use bfloat16, unless --dtype is given.")
    ] = False,
    device: Annotated[str | None, Option(metavar="NAME", help="A torch device, such as cpu or cuda.")] = None,
    verify: Annotated[bool, Option(help="Also verify each chain on the drafts themselves, as a server does.")] = True,
    temperature: Annotated[float, Option(metavar="T", help="Above 0, verify by rejection sampling.")] = 0,
    greedy_drafts: Annotated[
        bool, Option("--greedy-drafts", help="With --temperature, the drafter still picks greedily, as in vLLM.")
    ] = False,
    prompt_lookup_min: Annotated[
        int | None, Option(metavar="N", help="The shortest match of --draft ngram. Default: the longest.")
    ] = None,
    prompt_lookup_max: Annotated[
        int | None, Option(metavar="N", help="The longest match of --draft ngram. Default: the shortest, or 5.")
    ] = None,
    draft_cost: flags.DraftCost = None,
) -> "ReplayReport":
    """How well would a drafter do on my own text?

    \b
    Example:
      inferaudit replay openai-community/gpt2 book.txt --draft ngram

    Runs a model and its drafter over the text, with no server. --dump saves the rows for `inferaudit acceptance`. The
    MEMRA_ variables stand for flags, so that scripts written for the memra inference engine's replay tool work too.
    """
    if path is not None and corpus == os.environ.get(_CORPUS_VARIABLE):  # what is typed comes before a variable
        corpus = None
    corpus = flags.one_path("CORPUS", path, "--corpus", corpus, "inferaudit replay MODEL book.txt")
    flags.require_absolute_in_ray_job("--dump", dump)
    flags.require_absolute_in_ray_job("--hidden-dump", hidden_dump)

    shared.show_view = shared.verbose  # otherwise the log takes its place
    stream = sys.stderr if shared.as_json else sys.stdout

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
        verify=verify,
        temperature=temperature,
        greedy_drafts=greedy_drafts,
        prompt_lookup_min=prompt_lookup_min,
        prompt_lookup_max=prompt_lookup_max,
        draft_cost=draft_cost,
        execution=shared.execution,
        log=log,
    )
    _print_ending(report, dump, shared.as_json, log)
    return report


def _print_ending(report: "ReplayReport", dump: str | None, as_json: bool, log: Callable[[str], None]) -> None:
    """Print the findings and the next step to stderr, and the last lines of the log."""
    from inferaudit.replay.log_lines import closing_lines, verified_lines
    from inferaudit.replay.view import view

    for finding in report.findings:
        print(printable(finding.as_line()), file=sys.stderr)
    for line in () if as_json else verified_lines(report):
        print(printable(line), file=sys.stderr)
    next_step = "" if as_json else f"Next step: {' '.join(map(str, view(report).next_step))}\n"
    if not sys.stdout.isatty():  # a script that joins both streams must still find the log's last line last
        sys.stderr.write(next_step)
    for line in closing_lines(report, dump, with_table=not as_json):
        log(line)
    if sys.stdout.isatty():
        sys.stderr.write(next_step)
