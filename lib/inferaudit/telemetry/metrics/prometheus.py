"""Ask a Prometheus server for the samples that it stored.

We ask for the samples themselves, with a range selector. `query_range` would repeat a sample at every step until the
next scrape, and for five minutes after the last, which looks like a hung engine.
"""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import urlencode

import numpy as np

from inferaudit.errors import InputError, RunFailed
from inferaudit.findings import Findings
from inferaudit.split import split_by
from inferaudit.telemetry.metrics.http_client import Address, ReplyTooLarge, get, refusal
from inferaudit.telemetry.metrics.names import METRICS, SPECULATION
from inferaudit.telemetry.metrics.series import TimeSeries

TIMEOUT_S = 60.0
PIECE_MS = 2 * 3_600_000
"""The longest range of one query: one block of Prometheus's storage."""
_SHORTEST_PIECE_MS = 1000
_HINT = "Give the address of a Prometheus server, with its path prefix if it has one."


def selector(match: Mapping[str, str]) -> str:
    for label in match:
        if not re.fullmatch(r"[a-zA-Z_]\w*", label, re.ASCII):
            raise InputError(f"--match: {label!r} is not the name of a Prometheus label")
    names = "|".join(
        sorted({name.removesuffix("_total").replace(":", "[:_]") for name in METRICS.keys() - SPECULATION})
    )
    labels = "".join(f",{label}={json.dumps(value, ensure_ascii=False)}" for label, value in match.items())
    return f'{{__name__=~"({names})(_total)?"{labels}}}'


def fetch(address: Address, selected: str, start: float, end: float, findings: Findings) -> list[TimeSeries]:
    """Return the samples between two Unix times. The server's warnings go to `findings`, each once."""
    done, last, piece = math.floor(start * 1000), math.ceil(end * 1000), PIECE_MS
    series: list[TimeSeries] = []
    remarks: dict[tuple[str, str], None] = {}
    while done < last:
        length = min(piece, last - done)
        try:
            reply = _query(address, f"{selected}[{length}ms]", (done + length) / 1000)
        except ReplyTooLarge as error:
            if length <= _SHORTEST_PIECE_MS:
                raise RunFailed(f"{error}. Select fewer engines with --match") from None
            piece = length // 2
            continue
        try:
            series += _series_of(reply)
            for key, code in (("warnings", "prometheus_warning"), ("infos", "prometheus_info")):
                remarks |= {(code, address.quoted(text)): None for text in reply.get(key) or ()}
        except (ValueError, LookupError, TypeError, AttributeError):
            raise InputError(f"{address.url} did not answer with time series. {_HINT}") from None
        done += length
    for code, text in remarks:
        findings.warn(code, f"Prometheus says: {text}", address.url)
    return joined(series)


def _series_of(reply: dict[str, Any]) -> Iterator[TimeSeries]:
    for result in reply["data"]["result"]:
        labels = {key: str(value) for key, value in result["metric"].items()}
        if (name := labels.pop("__name__", "")) in METRICS:
            times, values = np.array(result["values"], float).reshape(-1, 2).T
            yield TimeSeries(name, labels, times, values)


def _query(address: Address, query: str, time: float) -> dict[str, Any]:
    root = re.sub(r"/(api/v1(/query(_range)?)?|graph|query)$", "", address.path)
    status, body = get(address, f"{root}/api/v1/query?{urlencode({'query': query, 'time': f'{time:.3f}'})}", TIMEOUT_S)
    try:
        reply = json.loads(body)
    except (ValueError, RecursionError):
        reply = None
    outcome = reply.get("status") if isinstance(reply, dict) else None
    if outcome == "error" and status not in (401, 403):
        said = address.quoted(f"{reply.get('errorType')}: {reply.get('error')}")
        too_large = "too many samples" in said
        kind = ReplyTooLarge if too_large else InputError if status == 400 else RunFailed
        raise kind(f"{address.url} answered HTTP {status}, {said}")
    if status != 200:
        raise refusal(address, status, _HINT)
    if outcome != "success":
        raise InputError(f"{address.url} did not answer as Prometheus does. {_HINT}")
    return dict(reply)


def joined(pieces: Iterable[TimeSeries]) -> list[TimeSeries]:
    """Join the pieces of each series. Prometheus 2 puts a sample on the border of two ranges in both."""
    whole = []
    for parts in split_by(pieces, lambda piece: (piece.name, frozenset(piece.labels.items()))):
        times, firsts = np.unique(np.concatenate([piece.times for piece in parts]), return_index=True)
        values = np.concatenate([piece.values for piece in parts])[firsts]
        whole.append(TimeSeries(parts[0].name, parts[0].labels, times, values))
    return whole
