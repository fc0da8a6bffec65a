"""`inferaudit acceptance`: its flags."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import inferaudit
from inferaudit import flags

if TYPE_CHECKING:
    from inferaudit.acceptance.report import AcceptanceReport

DEMOS = [flags.Demo("Is this drafter better?", "dumps/quantised.jsonl --baseline dumps/bf16.jsonl --draft-cost 0.1")]


def command(
    shared: flags.Shared,
    dumps: Annotated[
        list[str],
        Argument(metavar="PATH...", help="Dumps, benchmark results, server logs, metrics, or Spec-Bench answers."),
    ],
    baseline: Annotated[
        list[str] | None, Option(metavar="PATH", help="What to compare with: input of the same kind. Repeatable.")
    ] = None,
    gate: Annotated[
        str | None,
        Option(
            "--gate-dump",
            "--gate",
            metavar="FILE",
            help="A dump of the corpus's start at another chunk size. Exit 3 if it differs.",
        ),
    ] = None,
    buckets: Annotated[
        str | None, Option(metavar="EDGES", help="Context depths to split at, such as 512,2048,8192.")
    ] = None,
    draft_cost: flags.DraftCost = None,
) -> "AcceptanceReport":
    """Is this drafter better, and how far should it draft?

    \b
    Examples:
      inferaudit acceptance drafters/large.jsonl --baseline drafters/small.jsonl
      inferaudit acceptance drafters/large.jsonl --draft-cost 0.1

    Measures how many draft tokens are accepted in speculative decoding. A dump is the file that `inferaudit replay
    --dump` writes: a row for each position that was scored.
    """

    edges = [edge for edge in flags.numbers("--buckets", buckets) or () if edge != float("inf")]
    if not all(edge.is_integer() for edge in edges):
        raise inferaudit.InputError(f"--buckets takes whole numbers, not {buckets!r}")
    return inferaudit.measure_acceptance(
        dumps,
        baseline=baseline or (),
        gate=gate or (),
        buckets=[int(edge) for edge in edges],
        draft_cost=draft_cost,
        execution=shared.execution,
    )
