"""`inferaudit acceptance`: its flags."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import inferaudit
from inferaudit import flags

if TYPE_CHECKING:
    from inferaudit.acceptance.report import AcceptanceReport

DEMO = flags.Demo("dumps/quantised.jsonl --baseline dumps/bf16.jsonl --draft-cost 0.1")


def command(
    shared: flags.Shared,
    dumps: Annotated[
        list[str],
        Argument(metavar="INPUT...", help="Dumps, vLLM or SGLang logs or saved metrics, or Spec-Bench answers."),
    ],
    baseline: Annotated[list[str] | None, Option(metavar="INPUT", help="The other arm. Repeatable.")] = None,
    gate: Annotated[str | None, Option(metavar="DUMP", help="A prefix of the corpus at another chunk size.")] = None,
    buckets: Annotated[str | None, Option(metavar="EDGES", help="Such as 512,2048,8192.")] = None,
    draft_cost: Annotated[
        float | None, Option(metavar="C", help="Cost of one draft step divided by that of one target step.")
    ] = None,
) -> "AcceptanceReport":
    """Measure draft acceptance by depth, and compare two arms.

    \b
    Example:
      inferaudit acceptance nvfp4.jsonl --baseline bf16.jsonl
      inferaudit acceptance server.log --draft-cost 0.1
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
