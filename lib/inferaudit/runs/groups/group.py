"""A group of repeats, and its figures."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from statistics import fmean, median

from inferaudit.results.checks.review import BROKEN
from inferaudit.results.slo import Slo
from inferaudit.runs.run import Run, Settings
from inferaudit.runs.settings import stated
from inferaudit.runs.slo import all_hold, meets

FAULTS = (*BROKEN, "high_failure_rate")
"""The warnings that keep a run's group from being best. Failed or empty requests end early, which flatters a run."""
MISLEADING = {
    "cold_start": "its run was cold",
    "outlier_repeat": "its run is an outlier",
    "concurrency_not_reached": "it had too few requests to reach its concurrency",
    "erratic_sweep": "its latency is out of line with its other loads",
    "shared_prefixes": "shared prefixes flatter it",
}
"""The warnings of a run whose figures are real, but do not show what its config does at its load."""


@dataclass(eq=False)
class Group:
    """The repeats of one config, on one workload, at one load."""

    key: Settings
    runs: list[Run]
    label: str
    """Tells it from every other group."""
    name: str = ""
    """Short, and made of what sets it apart."""
    config_name: str = ""
    """The same at every load. Empty if its workload has one config."""
    workload: int = 1
    is_mixed: bool = False
    """Whether its runs disagree too much to be repeats."""

    def values(self, figure: str) -> list[float]:
        """Return each run's figure, or nothing if one lacks it: the others alone would hide a failed run."""
        values = [run.figures[figure] for run in self.runs if figure in run.figures]
        return values if len(values) == len(self.runs) else []

    def mean(self, figure: str) -> float | None:
        return fmean(values) if (values := self.values(figure)) else None

    def median(self, figure: str) -> float | None:
        return median(values) if (values := self.values(figure)) else None

    def sound_values(self, figure: str, excused: Collection[str] = ()) -> list[float]:
        """Return the values of the runs that do not mislead. Only these can pick a winner."""
        codes = [code for code in MISLEADING if code not in excused]
        return [
            value for run, value in zip(self.runs, self.values(figure), strict=False) if not run.has_finding(*codes)
        ]

    def why_in_doubt(self, figure: str, excused: Collection[str] = ()) -> str | None:
        if self.is_mixed:
            return "its runs disagree too much to be repeats"
        if self.values(figure) and not self.sound_values(figure, excused):
            return next(why for code, why in MISLEADING.items() if code in self.codes and code not in excused)
        return None

    @property
    def gpus(self) -> float | None:
        """The number of GPUs: from the label `gpus`, or else from the stated parallelism."""
        if labelled := self._number("gpus"):
            return labelled
        tp, pp, dp = (self._number(name) for name in ("tp", "pp", "dp"))
        run = self.runs[0]
        if not (tp or pp or dp or run.server_id or (run.server and run.server.setup.arguments_digest)):
            return None
        shares_gpus = run.settings.get("enable_dp_attention")  # SGLang then divides the TP ranks among the DP ranks
        return (tp or 1) * (pp or 1) * (1 if shares_gpus else dp or 1)

    @property
    def price_per_hour(self) -> float | None:
        """The whole deployment's price, from the label of that name."""
        return self._number("price_per_hour")

    def _number(self, name: str) -> float | None:
        first, *others = {(stated(run, name) or (None,))[0] for run in self.runs}
        return first if not others and isinstance(first, int | float) and first > 0 else None

    def ratio(self, part: str, whole: str) -> float | None:
        """Divide two of the runs' counts, such as `failed` by `requests`."""
        parts, wholes = ([getattr(run.summary, name) for run in self.runs] for name in (part, whole))
        return None if None in parts or None in wholes or not sum(wholes) else float(sum(parts) / sum(wholes))

    def meets(self, slo: Slo | None) -> bool | None:
        """A group meets an SLO when every repeat does. None without one, or if the runs do not show it."""
        return all_hold(meets(run, slo) for run in self.runs) if slo else None

    @property
    def attainment(self) -> float | None:
        """The share of all its requests that were within the SLO for each request."""
        if any(run.good is None for run in self.runs):
            return None
        return sum(run.good or 0 for run in self.runs) / sum(run.judged for run in self.runs)

    @property
    def codes(self) -> set[str]:
        return {finding.code for run in self.runs for finding in run.findings}

    @property
    def broken(self) -> list[str]:
        return sorted(self.codes.intersection(BROKEN))
