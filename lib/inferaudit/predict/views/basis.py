"""How well the model fits the measured runs, and what it had to assume."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from inferaudit.engines.limits import flag_of
from inferaudit.predict.report import FIGURES, HeldOutRun, PredictReport, RunCheck, judged_figures
from inferaudit.predict.views.wording import SETTINGS, figure_name
from inferaudit.text import count

_SOURCES = {"async_scheduling": "async scheduling", "block_size": "block size"} | SETTINGS


def checked_figures(report: PredictReport, runs: Sequence[RunCheck | HeldOutRun]) -> list[str]:
    """Return the figures that some run has, the SLO's first."""
    names = dict.fromkeys([*judged_figures(report.slo), *FIGURES])
    return [name for name in names if any(name in run.figures for run in runs)]


def in_prose(name: str) -> str:
    return figure_name(name)[0].replace("Output", "throughput")


def _largest_errors(report: PredictReport, runs: Sequence[RunCheck | HeldOutRun]) -> str:
    return ", ".join(
        f"{in_prose(name)} {max(abs(run.figures[name].error) for run in runs if name in run.figures):.1%}"
        for name in checked_figures(report, runs)
    )


def held_out_summary(report: PredictReport) -> str | None:
    if not (runs := report.held_out):
        return None
    return (
        f"Predicting {count(len(runs), 'measured run')} from the others gave largest errors of: "
        f"{_largest_errors(report, runs)}. The ranges are sized with these errors."
    )


def inferred(report: PredictReport) -> Iterator[str]:
    if share := report.fit.fitted_cached_share:
        assumed = "so that is assumed" + (" of them" if report.trace else "")
        yield f"The runs fit best if about {share:.0%} of each prompt hits the prefix cache, {assumed}."
    if report.fit.capped_by_cache:
        yield "The batch seems to be capped by a full KV cache, whose size the runs do not show. Give --kv-tokens."


def fit_summary(report: PredictReport) -> str:
    runs = report.fit.runs
    misses = _largest_errors(report, runs)
    its_runs = "its run" if len(runs) == 1 else f"its {len(runs)} runs"
    if missed := sum(not run.reproduced for run in runs):
        which = its_runs if len(runs) == 1 else f"{missed} of {its_runs}"
        return f"The fit does not reproduce {which} (largest errors: {misses}), so take the predictions as rough."
    return f"The fit reproduces {its_runs}" + (f" (largest errors: {misses})." if misses else ".")


def assumptions(report: PredictReport) -> str | None:
    assumed: dict[str, None] = {}
    for source in report.sources:
        for name in source.assumed:
            value = source.settings[name].value
            if name == "async_scheduling":
                assumed[f"async scheduling {'on' if report.fit.async_scheduling else 'off'}"] = None
            else:
                assumed["a KV cache that never fills" if value is None else f"{_SOURCES[name]} {value}"] = None
    flags = [key for key in ("mns", "mbbt", "kv_tokens") if any(key in source.assumed for source in report.sources)]
    remedy = f" Give {', '.join(map(flag_of, flags))} if you know better." if flags else ""
    return f"Assumed, because the input does not say: {', '.join(assumed)}.{remedy}" if assumed else None


def model_and_prefixes(report: PredictReport) -> Iterator[str]:
    for source in report.sources[:1]:
        if (experts := source.has_experts) and experts.value and experts.source != "flag":
            yield f"The model is a mixture of experts, going by {experts.place}. Give --dense if it is not."
        if (cached := source.cached_share) and cached.value >= 0.01:
            whose = "the measured run's" if report.trace else "the"
            yield f"{cached.value:.0%} of {whose} prompt tokens hit the prefix cache, going by {cached.place}."
