"""`inferaudit predict`: its flags."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import inferaudit
from inferaudit import flags

if TYPE_CHECKING:
    from inferaudit.predict.report import PredictReport

DEMOS = [
    flags.Demo(
        "What would happen at a setting I never ran?",
        "'sweep/*=2048/run=0.json' --try mns=16,32 --try rate=4,8,12,16",
        flags.REAL_VLLM,
    )
]


def command(
    shared: flags.Shared,
    reading: flags.ReadingOptions,
    paths: Annotated[
        list[str],
        Argument(metavar="PATH...", help="Benchmark results of one server: files, folders or globs, or a store."),
    ],
    tries: Annotated[
        list[str] | None,
        Option(
            "--try",
            metavar="KEY=VALUE,...",
            help="rate, concurrency, requests, mns, mbbt, kv_tokens, input_len or output_len. "
            "Repeatable: several keys make a grid.",
        ),
    ] = None,
    slo: flags.Slo = None,
    mns: flags.Mns = None,
    mbbt: flags.Mbbt = None,
    kv_tokens: Annotated[
        int | None, Option(metavar="N", help="The KV cache's size in tokens: needed if the input does not say.")
    ] = None,
    moe: Annotated[
        bool | None, Option("--moe/--dense", help="Whether the model is a mixture of experts. It overrules the input.")
    ] = None,
    trace: Annotated[
        str | None,
        Option(metavar="PATH", help="A request trace, or its store: take its arrivals, lengths and prefixes."),
    ] = None,
    trace_name: flags.TraceName = None,
    trace_column: flags.TraceColumn = None,
    plan_sweep: flags.PlanSweep = None,
    serve_cmd: flags.ServeCmd = None,
    bench_cmd: flags.BenchCmd = None,
) -> "PredictReport":
    """What would happen at a load or setting that I never ran?

    \b
    Example:
      inferaudit predict 'sweep/*=2048/run=0.json' --try rate=4,8

    Fits a model of the scheduler to one server's benchmark results. With --slo, it searches for the highest rate that
    meets it. MNS is max_num_seqs, and MBBT is max_num_batched_tokens.
    """
    from inferaudit.predict.inputs.tries import from_flags

    flags.require_absolute_in_ray_job("--plan-sweep", plan_sweep)
    return inferaudit.predict_server(
        paths,
        tries=from_flags(tries or ()),
        slo=flags.slo_limits(slo),
        mns=mns,
        mbbt=mbbt,
        kv_tokens=kv_tokens,
        moe=moe,
        trace=trace,
        trace_name=trace_name,
        trace_columns=flags.pairs("--trace-column", trace_column),
        plan_sweep=plan_sweep,
        serve_cmd=serve_cmd,
        bench_cmd=bench_cmd,
        execution=shared.execution,
        **reading,
    )
