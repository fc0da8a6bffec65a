"""`inferaudit regime`: its flags."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import inferaudit
from inferaudit import flags
from inferaudit.errors import InputError

if TYPE_CHECKING:
    from inferaudit.regime.report import RegimeReport

DEMOS = [flags.Demo("Which limit should I raise?", "sweep", flags.REAL_VLLM)]


def command(
    shared: flags.Shared,
    reading: flags.ReadingOptions,
    path: Annotated[
        str | None, Argument(metavar="PATH", help="The sweep's folder, a file of results, or a store.")
    ] = None,
    run_root: Annotated[str | None, Option(metavar="PATH", help="Another way to give PATH.")] = None,
    manifest: Annotated[
        str | None,
        Option(
            metavar="FILE",
            help="For a sweep that lists its configs in a file. Default: PATH/manifest.json, if it is there.",
        ),
    ] = None,
    slo: flags.Slo = None,
    min_margin: Annotated[float | None, Option(help="The gain that counts as a win. Default: 0.10.")] = None,
    min_exclusive_fraction: Annotated[
        float | None, Option(help="The share of steps in which only the winning limit must be reached. Default: 0.10.")
    ] = None,
    min_exclusive_ratio: Annotated[
        float | None, Option(help="How many times the other limit's share that must be. Default: 5.")
    ] = None,
    material_kv_usage: Annotated[
        float | None, Option(help="The KV use that hides why requests queued. Default: 0.90.")
    ] = None,
    phases: Annotated[
        str | None, Option(metavar="F,F", help="The first parts of a run that must agree. Default: 0.25,0.5,0.75,1.")
    ] = None,
) -> "RegimeReport":
    """Which server setting should I use?

    \b
    Example:
      inferaudit regime sweep --slo ttft=500 --slo tpot=100

    Says which changes of max_num_seqs (MNS) and max_num_batched_tokens (MBBT) paid, from benchmark results in any
    format. Server logs beside them add why requests queued, and step records test whether that predicts what pays.
    """

    gates = _gates(
        minimum_relative_winner_margin=("--min-margin", min_margin),
        minimum_exclusive_fraction=("--min-exclusive-fraction", min_exclusive_fraction),
        minimum_exclusive_ratio=("--min-exclusive-ratio", min_exclusive_ratio),
        material_kv_usage=("--material-kv-usage", material_kv_usage),
        phase_fractions=("--phases", flags.numbers("--phases", phases)),
    )
    return inferaudit.audit_regime(
        flags.one_path("PATH", path, "--run-root", run_root, "inferaudit regime sweep"),
        manifest,
        slo=flags.slo_limits(slo),
        gates=gates,
        execution=shared.execution,
        **reading,
    )


def _gates(**given: tuple[str, object]) -> dict[str, object]:
    """Check the gates one by one, so that an error names the flag that was typed and not the report's key."""
    from inferaudit.models import settings
    from inferaudit.regime.gates import Gates

    for gate, (flag, value) in given.items():
        try:
            settings(Gates, **{gate: value})
        except InputError as error:
            raise InputError(f"{flag} {str(error).partition(' ')[2]}") from None
    return {gate: value for gate, (_, value) in given.items()}
