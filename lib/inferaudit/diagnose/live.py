"""Diagnose running servers: sample their /metrics, or ask Prometheus, once or until stopped."""

from __future__ import annotations

import re
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from inferaudit.diagnose.judge import Judged
from inferaudit.diagnose.metrics import SILENCE_S, judge_series
from inferaudit.diagnose.report import DiagnoseReport
from inferaudit.diagnose.rules import all_clear
from inferaudit.diagnose.times import TimeRange, parse_time
from inferaudit.errors import InputError, RunFailed
from inferaudit.findings import Findings
from inferaudit.runtime.storage.inputs import is_address
from inferaudit.runtime.text.dates import Moment
from inferaudit.telemetry.metrics import endpoint, prometheus
from inferaudit.telemetry.metrics.http_client import Address, address_of
from inferaudit.telemetry.metrics.series import TimeSeries

DURATION_S, MAX_SCRAPES, MAX_DAYS = 30.0, 10_000, 90
_QUERY_INTERVAL_S = 15.0
_DAY = 86_400


@dataclass
class LiveSamples:
    """What one address has told us."""

    url: str
    series: list[TimeSeries]
    findings: Findings
    """An error here withdraws the verdicts."""
    stated: tuple[int | None, int | None] = (None, None)
    """MNS and MBBT, where the server states them."""
    asked: tuple[float, float] | None = None
    """The range of a query, in Unix seconds."""
    doubt: str | None = None
    """Why these samples cannot give an all-clear."""

    def judged(self, mns: int | None, mbbt: int | None) -> Judged:
        if not self.series:
            return Judged()
        mns, mbbt = self.stated[0] or mns, self.stated[1] or mbbt
        judged = judge_series(self.url, self.series, mns, mbbt, TimeRange(), self.asked)
        for engine in judged.engines:
            all_clear.doubt(engine, self.doubt)
        return judged


@dataclass(frozen=True)
class LiveOptions:
    """The arguments of `diagnose_queues` that concern running servers."""

    urls: list[str]
    since: str | None
    until: str | None
    duration: str | float | None
    interval: str | float | None
    follow: bool
    prometheus: str | None
    match: Mapping[str, str]


def read(request: LiveOptions) -> Iterator[list[LiveSamples]]:
    """Yield the readings of every address, again and again. Raises InputError for flags that do not go together."""
    if request.prometheus is not None:
        if request.urls or request.duration is not None:
            raise InputError("--prometheus takes --since and --match, and no path or --duration")
        if request.follow and request.until is not None:
            raise InputError("--follow does not go with --until")
        return _query_prometheus(request.prometheus, request.match, request.since, request.until, request.interval)
    if request.match:
        raise InputError("--match goes with --prometheus URL")
    if not request.urls or not all(map(is_address, request.urls)):
        raise InputError("--duration, --interval, --follow and http://HOST:PORT are for running servers, without files")
    if request.since is not None or request.until is not None:
        raise InputError("A server's /metrics has no past. Give --duration, or use --since with --prometheus URL.")
    return _sample_servers(request.urls, request.duration, request.interval, request.follow)


def last_report(reports: Iterator[DiagnoseReport], follow: Callable[[DiagnoseReport], object] | None) -> DiagnoseReport:
    """Pass each report to `follow`, until it returns true or Ctrl-C is pressed."""
    report = next(reports)
    with suppress(KeyboardInterrupt):
        while follow and not follow(report):
            report = next(reports)
    return report


def _sample_servers(
    urls: list[str], duration: str | float | None, interval: str | float | None, follow: bool
) -> Iterator[list[LiveSamples]]:
    """Yield once `duration` has passed. With `follow`, yield the last `duration` after each scrape."""
    span = _seconds("--duration", duration, DURATION_S)
    pause = _seconds("--interval", interval, max(1.0, span / 3600))
    if span / pause > MAX_SCRAPES:
        raise InputError(f"That is more than {MAX_SCRAPES:,} scrapes. Raise --interval, or shorten --duration.")
    if interval is not None and pause > span:
        raise InputError(f"--interval is {pause:g} s, which is longer than --duration, {span:g} s")
    servers = [_Server(address) for address in dict.fromkeys(map(address_of, urls))]
    with ThreadPoolExecutor(min(len(servers), 32)) as threads:
        list(threads.map(_Server.connect, servers))
        for elapsed in _ticks(min(pause, span)):
            list(threads.map(_Server.scrape, servers))
            if follow:
                for server in servers:
                    server.forget_before(time.monotonic() - span - pause / 2)
            # One more scrape tells whether a server that has just failed is gone.
            elif elapsed < span or (elapsed < 2 * span + pause and any(server.failures == 1 for server in servers)):
                continue
            yield [server.reading() for server in servers]


@dataclass
class _Server:
    address: Address
    stated: tuple[int | None, int | None] | None = None
    """None until /server_info has answered."""
    retries: int = 2
    """How many more times /server_info may be asked."""
    scrapes: deque[tuple[float, list[TimeSeries] | str]] = field(default_factory=deque)
    """When each was made, and its series or why it failed."""
    failures: int = 0
    """Since the last good scrape."""

    def connect(self) -> None:
        """Raises if there is no engine at the address."""
        endpoint.scrape(self.address)
        self.stated = endpoint.stated_limits(self.address)

    def scrape(self) -> None:
        try:
            series = endpoint.scrape(self.address)
        except (InputError, RunFailed) as error:
            self.scrapes.append((time.monotonic(), str(error).removeprefix(self.address.url).lstrip(": ")))
            self.failures += 1
            return
        if self.failures:  # it may have been restarted with other limits
            before, self.stated, self.retries = self.stated, endpoint.stated_limits(self.address), 2
            if before not in (None, self.stated):
                self.scrapes.clear()
        self.scrapes.append((time.monotonic(), series))
        self.failures = 0

    def forget_before(self, moment: float) -> None:
        """A server that is down keeps its last samples, so that it stays in the report."""
        while len(self.scrapes) > (MAX_SCRAPES if self.failures else 1) and self.scrapes[0][0] < moment:
            self.scrapes.popleft()

    def reading(self) -> LiveSamples:
        url, findings = self.address.url, Findings()
        if self.stated is None and self.retries and not self.failures:
            self.stated, self.retries = endpoint.stated_limits(self.address), self.retries - 1
        if self.stated is None:
            findings.warn("limits_not_read", "/server_info did not answer, so only --mns and --mbbt state limits", url)
        reasons = [scraped for _, scraped in self.scrapes if isinstance(scraped, str)]
        if self.failures > 1:
            findings.error("server_lost", f"the last {self.failures:,} scrapes failed: {reasons[-1]}", url)
        elif reasons:
            message = f"{len(reasons):,} of {len(self.scrapes):,} scrapes failed. The last error: {reasons[-1]}"
            findings.warn("scrape_failed", message, url)
        samples = (series for _, scraped in self.scrapes if not isinstance(scraped, str) for series in scraped)
        reading = LiveSamples(url, prometheus.joined(samples), findings, self.stated or (None, None))
        if 2 * len(reasons) > len(self.scrapes):
            reading.doubt = f"{len(reasons):,} of {len(self.scrapes):,} scrapes failed. See the server's log for why."
        return reading


def _query_prometheus(
    url: str, match: Mapping[str, str], since: str | None, until: str | None, interval: str | float | None
) -> Iterator[list[LiveSamples]]:
    """Yield the samples from `since` to `until`, and again after each `interval`. A span counts back from now."""
    address, selected = address_of(url), prometheus.selector(match)
    if since is None:
        raise InputError("--prometheus needs --since, such as --since 1h or --since '2026-12-25 17:00'")
    first, last = parse_time("--since", since), parse_time("--until", until)
    series: list[TimeSeries] = []
    for _ in _ticks(_seconds("--interval", interval, _QUERY_INTERVAL_S)):
        now, findings = time.time(), Findings()
        start, end = _unix_time(first, now), min(_unix_time(last, now), now)
        if start >= end:
            raise InputError(f"--since {since} is not before {f'--until {until}' if end < now else 'now'}")
        if end - start > MAX_DAYS * _DAY or start < 0:
            raise InputError(f"--since {since}: at most {MAX_DAYS} days are read at a time, and none before 1970")
        try:
            if not (fetched := prometheus.fetch(address, selected, start, end, findings)):
                raise InputError(_why_empty(address, bool(match), start, end, findings))
            series = fetched
        except (InputError, RunFailed) as error:
            if not series:
                raise
            findings.error("server_lost", str(error).removeprefix(address.url).lstrip(": "), address.url)
        for instance, newest in _newest_by_instance(series).items():
            if end - newest > SILENCE_S:
                message = f"{address.quoted(instance)} has no sample after {_label(newest)}: it may be down"
                findings.warn("metrics_ended", message, address.url)
        yield [LiveSamples(address.url, series, findings, asked=(start, end))]


def _newest_by_instance(series: list[TimeSeries]) -> dict[str, float]:
    newest: dict[str, float] = {}
    for metric in series:
        instance = metric.labels.get("instance", "the server")
        newest[instance] = metric.times.max(initial=newest.get(instance, 0.0))
    return newest


def _why_empty(address: Address, matched: bool, start: float, end: float, findings: Findings) -> str:
    return (
        f"{address.url} has no metrics of vLLM or SGLang from {_label(start)} to {_label(end)}. "
        f"Check {'--match, ' if matched else ''}--since, and that it scrapes the server."
        + "".join(f" {finding.message}" for finding in findings.listed()[:3])
    )


def _unix_time(bound: Moment | float | None, now: float) -> float:
    """A time without a day, or a day without a year, is the latest such one that has passed."""
    if not isinstance(bound, Moment):
        return now - (bound or 0)
    if bound.given == "year":
        return bound.time.timestamp()
    today, options = datetime.fromtimestamp(now, bound.time.tzinfo), []
    for back in range(9):  # 29 February may be eight years ago
        if bound.given == "time":
            options.append(datetime.combine(today.date() - timedelta(days=back), bound.time.timetz()))
        else:
            with suppress(ValueError):
                options.append(bound.time.replace(year=today.year - back))
    # `--until 12-25` is the end of that day, which may be today.
    latest = now + (_DAY if bound.given == "day" else 0)
    return next(moment for option in options if (moment := option.timestamp()) <= latest)


def _label(moment: float) -> str:
    return datetime.fromtimestamp(moment).astimezone().isoformat(" ", "seconds")


def _seconds(flag: str, given: str | float | None, default: float) -> float:
    if given is None:
        return default
    with suppress(InputError):
        if (
            isinstance(seconds := parse_time(flag, re.sub(r"^\.", "0.", str(given))), float)
            and 0.05 <= seconds <= MAX_DAYS * _DAY
        ):
            return seconds
    raise InputError(f"{flag} takes a span from 0.05s to {MAX_DAYS}d, such as 30s or 5m, not {given!r}")


def _ticks(interval: float) -> Iterator[float]:
    """Yield the seconds since the first tick, once an interval. Ticks that were missed are not made up for."""
    start = time.monotonic()
    while True:
        yield time.monotonic() - start
        time.sleep(interval - (time.monotonic() - start) % interval)
