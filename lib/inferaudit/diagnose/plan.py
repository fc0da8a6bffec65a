"""Plan a sweep for `inferaudit regime`, because reaching a limit does not prove that raising it pays."""

from __future__ import annotations

import json
import os
import re
import shlex
from statistics import fmean

from inferaudit.diagnose.advice import RECORDER_FLAG, raised_mbbt, raised_mns
from inferaudit.diagnose.report import DiagnoseReport, Engine, SweepPlan
from inferaudit.engines.accepted import INNER_LIMITS, least_mbbt, vllm_words
from inferaudit.errors import InputError
from inferaudit.runtime import storage
from inferaudit.runtime.scope import entry_point
from inferaudit.runtime.storage import destinations

_LOAD = "--dataset-name random --random-input-len 600 --random-output-len 100 --request-rate 10 --num-prompts 300"
# The sweep sets the two limits. An inner limit would override them, or stop the server from starting.
_NOT_COPIED = {*INNER_LIMITS, *INNER_LIMITS.values(), "disable_log_stats"}
_INNER_FLAG = re.compile(rf"\s+--(?:{'|'.join(INNER_LIMITS).replace('_', '[-_]')})(?:=|\s+)\S+")
_NO_CHUNKING = re.compile(r"--no[-_]enable[-_]chunked[-_]prefill\b")


def claim_folder(folder: str) -> None:
    if "://" in folder:
        raise InputError(f"--plan-sweep {folder}: vLLM reads and writes local folders only")
    destinations.claim_folder("--plan-sweep", folder)
    destinations.claim_file("--plan-sweep", os.path.join(folder, "serve-params.json"), rb'\A\[\s*\{\s*"max_num_seqs"')


@entry_point
def plan_sweep(
    report: DiagnoseReport, folder: str | os.PathLike[str], serve_cmd: str | None = None, bench_cmd: str | None = None
) -> SweepPlan:
    """Write `serve-params.json` for the vLLM engine that queued most, and return the commands to run."""
    folder = os.fspath(folder)
    engines = [engine for engine in report.engines if engine.engine == "vllm"]
    if not engines:
        raise InputError("--plan-sweep writes a vLLM sweep, and the input has no vLLM engine")
    claim_folder(folder)
    destinations.protect(engine.path for engine in report.engines)
    engine = max(engines, key=lambda engine: (engine.queued_fraction or 0, engine.observations > 0))
    if engine.mns is None or engine.mbbt is None:
        raise InputError(f"{engine.path} does not state both limits. To plan a sweep, give --mns and --mbbt.")
    limits = engine.mns, engine.mbbt
    if engine.crashed and not engine.observations:
        raise InputError(f"{engine.path}: no sweep is planned for a server that crashed before it served")
    if serve_cmd and _NO_CHUNKING.search(serve_cmd):
        engine = engine.model_copy(update={"arguments": {**engine.arguments, "enable_chunked_prefill": False}})
    configs = [{"max_num_seqs": mns, "max_num_batched_tokens": mbbt} for mns, mbbt in design(engine, *limits)]

    model = shlex.quote(engine.model or "MODEL")
    own = vllm_words({name: value for name, value in engine.arguments.items() if name not in _NOT_COPIED})
    serve = (
        _INNER_FLAG.sub("", serve_cmd) if serve_cmd else shlex.join(["vllm", "serve", engine.model or "MODEL", *own])
    )
    bench = bench_cmd or f"vllm bench serve --model {model} {_LOAD}"
    serve += "" if "--scheduler-cls" in serve else f" {RECORDER_FLAG}"
    bench += "" if "--save-detailed" in bench else " --save-detailed"
    root = storage.absolute(folder)  # the commands then work from any folder
    params = os.path.join(root, "serve-params.json")
    storage.write(params, [json.dumps(configs, indent=2).encode(), b"\n"])
    sweep = ["--serve-cmd", serve, "--bench-cmd", bench, "--serve-params", params, "--num-runs", "3"]
    sweep += ["--output-dir", root, "--experiment-name", "results"]
    slo = [] if "--goodput" in bench else ["--slo", "ttft=500", "--slo", "tpot=100"]
    return SweepPlan(
        engine=engine.name,
        serve_params=params,
        configs=configs,
        command=f"INFERAUDIT_STEPS_DIR={shlex.quote(f'{root}/steps')} vllm bench sweep serve {shlex.join(sweep)}",
        audit_command=shlex.join(["inferaudit", "regime", "--run-root", root, *slo]),
        example_load=not bench_cmd,
    )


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
