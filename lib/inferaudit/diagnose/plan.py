"""Plan a sweep for `inferaudit regime`, because reaching a limit does not prove that raising it pays."""

from __future__ import annotations

import os
import shlex
from collections.abc import Sequence
from statistics import fmean

from inferaudit import sweeps
from inferaudit.diagnose.report import DiagnoseReport, Engine, SweepPlan
from inferaudit.diagnose.rules.advice import RECORDER_FLAG, raised_mbbt, raised_mns
from inferaudit.engines.accepted import least_mbbt
from inferaudit.engines.limits import Arguments
from inferaudit.errors import InputError
from inferaudit.runtime import storage
from inferaudit.runtime.scope import entry_point
from inferaudit.runtime.storage import destinations

_LOAD = "--dataset-name random --random-input-len 600 --random-output-len 100 --request-rate 10 --num-prompts 300"


@entry_point
def plan_sweep(
    report: DiagnoseReport, folder: str | os.PathLike[str], serve_cmd: str | None = None, bench_cmd: str | None = None
) -> SweepPlan:
    """Write `serve-params.json` for the vLLM engine that queued most, and return the commands to run."""
    folder = os.fspath(folder)
    engines = [engine for engine in report.engines if engine.engine == "vllm"]
    if not engines:
        raise InputError("--plan-sweep writes a vLLM sweep, and the input has no vLLM engine")
    sweeps.claim_folder(folder)
    destinations.protect(path for engine in report.engines for path in (engine.path, *engine.same_server))
    engine = max(engines, key=lambda engine: (engine.queued_fraction or 0, engine.observations > 0))
    if engine.mns is None or engine.mbbt is None:
        raise InputError(f"{engine.path} does not state both limits. To plan a sweep, give --mns and --mbbt.")
    sweeps.check_server(engine.version, serve_cmd)
    limits = engine.mns, engine.mbbt
    if engine.crashed and not engine.observations:
        raise InputError(f"{engine.path}: no sweep is planned for a server that crashed before it served")
    arguments = sweeps.arguments_under(serve_cmd, {**_logged_arguments(engine, engines), **engine.arguments})
    engine = engine.model_copy(update={"arguments": arguments})
    configs = [{"max_num_seqs": mns, "max_num_batched_tokens": mbbt} for mns, mbbt in design(engine, *limits)]

    model = shlex.quote(engine.model or "MODEL")
    serve = sweeps.serve_command(serve_cmd, engine.model, engine.arguments)
    bench = bench_cmd or f"vllm bench serve --model {model} {_LOAD}"
    serve += "" if "--scheduler-cls" in serve else f" {RECORDER_FLAG}"
    bench += "" if "--save-detailed" in bench else " --save-detailed"
    root = storage.absolute(folder)  # the commands then work from any folder
    slo = [] if "--goodput" in bench else ["--slo", "ttft=500", "--slo", "tpot=100"]
    return SweepPlan(
        engine=engine.name,
        serve_params=os.path.join(root, sweeps.SERVE_PARAMS),
        configs=configs,
        command=sweeps.write_sweep(root, serve, bench, configs, version=engine.version),
        audit_command=shlex.join(["inferaudit", "regime", root, *slo]),
        example_load=not bench_cmd,
        example_server=not serve_cmd,
    )


def _logged_arguments(engine: Engine, engines: Sequence[Engine]) -> Arguments:
    """A step stream lacks most of the server's arguments. Take them from the logs of its config, if those agree."""
    config = engine.model, engine.mns, engine.mbbt
    logged = [e.arguments for e in engines if e.source != "recorder" and (e.model, e.mns, e.mbbt) == config]
    return logged[0] if engine.source == "recorder" and logged and logged.count(logged[0]) == len(logged) else {}


def design(engine: Engine, mns: int, mbbt: int) -> list[tuple[int, int]]:
    """Return (MNS, MBBT) pairs: one short of MNS, one short of MBBT, and each of those with either limit raised.

    A limit that was not reached is lowered until it is: MNS to the batch that the engine ran, MBBT to an eighth.
    No MBBT is below the least that the server starts with.
    """
    share = 0.5 if engine.verdict == "none" else 1.0  # an engine that kept up must get less than it used
    if engine.verdict in ("mns", "both") and (raised := raised_mns(engine, mns)):
        low_mns, high_mns = mns, raised
    else:
        busy = [p.running for p in engine.timeline if p.cause] or [p.running for p in engine.timeline]
        high_mns = max(mns, 2)
        low_mns = max(1, min(high_mns // 2, round(share * fmean(busy or [mns / 4]))))
    if engine.verdict in ("mbbt", "both"):
        low_mbbt, high_mbbt = mbbt, raised_mbbt(mbbt)
    else:
        low_mbbt, high_mbbt = mbbt // 8, mbbt
    # vLLM refuses an MNS above MBBT.
    least = least_mbbt(engine.arguments, mbbt)
    low_mbbt = max(low_mbbt, high_mns + 1, least)
    high_mbbt = max(high_mbbt, 2 * low_mbbt)
    return sorted(
        {
            (mns, max(mns, mbbt, least)),
            (low_mns, high_mbbt),
            (low_mns, 2 * high_mbbt),
            (high_mns, high_mbbt),
            (high_mns, low_mbbt),
            (min(2 * high_mns, low_mbbt), low_mbbt),
        }
    )
