"""`inferaudit compare`: its flags."""

import re
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import inferaudit
from inferaudit import flags
from inferaudit.errors import InputError

if TYPE_CHECKING:
    from inferaudit.compare.report import CompareReport

DEMOS = [
    flags.Demo("Which setting should I use?", "store --slo ttft=500", flags.REAL_VLLM),
    flags.Demo("How many replicas do I need?", "rates --slo ttft_p99=500 --target-rate 50", page="capacity"),
    flags.Demo(
        "Is the new build worse?",
        "before after --by name --baseline name=before --max-regression 5%",
        flags.REAL_VLLM,
        page="gate",
    ),
]


def command(
    shared: flags.Shared,
    reading: flags.ReadingOptions,
    paths: Annotated[
        list[str] | None, Argument(metavar="PATH...", help="Result files, folders or globs, or one store.")
    ] = None,
    store: Annotated[str | None, flags.STORE] = None,
    by: Annotated[
        list[str] | None,
        Option(metavar="KEY", help="Group by a setting, name, date or path. Repeatable. Default: what varies."),
    ] = None,
    where: Annotated[list[str] | None, Option(metavar="KEY=VALUE", help="Keep only these runs. Repeatable.")] = None,
    slo: flags.Slo = None,
    target_rate: Annotated[
        float | None, Option(metavar="REQ/S", help="Count the replicas that this rate needs within the SLO.")
    ] = None,
    replica_hour_price: Annotated[
        float | None, Option(metavar="PRICE", help="Give the cost of tokens and of a trace, at this price.")
    ] = None,
    trace: Annotated[
        str | None, Option(metavar="PATH", help="A request trace, or its store: count the replicas that it needs.")
    ] = None,
    trace_name: flags.TraceName = None,
    trace_column: flags.TraceColumn = None,
    window: Annotated[
        int | None, Option(metavar="SECONDS", help="Average the trace's load over this long. Default: 60.")
    ] = None,
    baseline: Annotated[
        list[str] | None,
        Option(metavar="KEY=VALUE", help="What to compare with: these runs, or the 'previous' build. Repeatable."),
    ] = None,
    candidate: Annotated[
        list[str] | None, Option(metavar="KEY=VALUE", help="Judge only these runs. Default: all but the baseline.")
    ] = None,
    max_regression: Annotated[
        list[str] | None,
        Option(
            metavar="PERCENT", help="The most that a figure may worsen, or it exits 1: 5%, or ttft_p99=20%. Repeatable."
        ),
    ] = None,
    significant_only: Annotated[
        bool, Option("--significant-only", help="Pass a difference that is within the runs' noise.")
    ] = False,
    csv: Annotated[str | None, Option(metavar="FILE", help="Write the table of groups as CSV.")] = None,
    markdown: flags.Markdown = None,
) -> "CompareReport":
    """How many replicas do I need, and is the new build worse?

    \b
    Examples:
      inferaudit compare sweep --slo ttft_p99=1000
      inferaudit compare before after --by name --baseline name=before

    Groups repeated benchmark runs, and names the best group. For replicas, give runs at several loads, --slo and
    --target-rate or --trace. To judge a build, give --baseline and --max-regression.
    """

    flags.claim_file("--csv", csv)
    flags.claim_markdown(markdown, shared)
    limits = _limits(max_regression or [])
    previous = [text.strip().lower() for text in baseline or ()] == ["previous"]
    report = inferaudit.compare_runs(
        store,
        paths=paths or (),
        by=[key for text in by or () for key in text.split(",") if key.strip()],
        where=_values_by_key("--where", where),
        slo=flags.slo_limits(slo),
        target_rate=target_rate,
        replica_hour_price=replica_hour_price,
        trace=trace,
        trace_name=trace_name,
        trace_columns=flags.pairs("--trace-column", trace_column),
        window=window,
        baseline="previous" if previous else _one_value_each("--baseline", baseline),
        candidate=_one_value_each("--candidate", candidate),
        max_regression=limits.pop("", None),
        max_regression_by_figure=limits,
        significant_only=significant_only,
        execution=shared.execution,
        **reading,
    )
    if csv is not None:
        from inferaudit.csv_export import write_csv

        write_csv(csv, report.to_polars())
    if markdown is not None:
        from inferaudit.compare.views.markdown import summary

        flags.write_markdown(markdown, summary(report), shared)
    return report


def _values_by_key(flag: str, texts: list[str] | None) -> dict[str, list[str]]:
    values: dict[str, list[str]] = {}
    for text in texts or ():
        key, _, value = (part.strip() for part in text.partition("="))
        if not key or not value:
            raise InputError(f"{flag} takes KEY=VALUE, such as name=before, not {text!r}")
        values.setdefault(key.lstrip("-").replace("-", "_").lower(), []).append(value)
    return values


def _one_value_each(flag: str, texts: list[str] | None) -> dict[str, str]:
    values = _values_by_key(flag, texts)
    if twice := [key for key, given in values.items() if len(set(given)) > 1]:
        raise InputError(f"{flag} gives {twice[0]} twice, with different values")
    return {key: given[0] for key, given in values.items()}


def _limits(texts: list[str]) -> dict[str, float]:
    """Return fractions by figure. The limit for all figures has the empty name."""
    limits = {}
    for item in (item for text in texts for item in re.split(r"(?<=%)\s*,|,(?=\s*[a-zA-Z])", text)):
        figure, _, percent = (part.strip() for part in item.rpartition("="))
        limits[figure] = flags.regression_limit(percent, item)
    return limits
