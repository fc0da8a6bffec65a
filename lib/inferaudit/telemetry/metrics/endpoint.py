"""Ask a running vLLM or SGLang server for its metrics and its limits."""

from __future__ import annotations

import json
import time
from contextlib import suppress
from typing import Any

from inferaudit.errors import InputError, RunFailed
from inferaudit.findings import Findings
from inferaudit.telemetry.metrics.http_client import Address, get, refusal
from inferaudit.telemetry.metrics.series import TimeSeries, from_scrape

TIMEOUT_S = 10.0
_HINT = "Give the address of a vLLM or SGLang server, or use --prometheus URL. SGLang needs --enable-metrics."


def scrape(address: Address) -> list[TimeSeries]:
    """Return one sample of each series."""
    status, body = get(address, f"{_root(address)}/metrics", TIMEOUT_S)
    if status != 200:
        raise refusal(address, status, _HINT)
    series = from_scrape(time.time(), body.decode(errors="replace"), damage := Findings())
    if damage.totals:
        raise InputError(f"{address.url}: line {damage.listed()[0].line} of its reply is not a metric and its value")
    if not series:
        raise InputError(f"{address.url} has no metrics of an engine. {_HINT} vLLM has none with --disable-log-stats.")
    return series


def stated_limits(address: Address) -> tuple[int | None, int | None] | None:
    """Return MNS and MBBT as far as /server_info states them, or None if no reply came.

    vLLM has that page only with VLLM_SERVER_DEV_MODE=1, and is slow to make it the first time.
    """
    try:
        status, body = get(address, f"{_root(address)}/server_info?config_format=json", TIMEOUT_S)
    except RunFailed:
        return None
    with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
        if status == 200:
            info = json.loads(body)
            return _of_vllm(info["vllm_config"]["scheduler_config"]) if "vllm_config" in info else _of_sglang(info)
    return None, None


def _of_vllm(config: dict[str, Any]) -> tuple[int | None, int | None]:
    """A limit that an inner limit lowers is left out, because raising its flag would not help."""
    mns, mbbt = _limit(config["max_num_seqs"]), _limit(config["max_num_batched_tokens"])
    return (
        mns if config.get("max_num_active_seqs") in (None, mns) else None,
        mbbt if config.get("max_num_scheduled_tokens") in (None, mbbt) else None,
    )


def _of_sglang(info: dict[str, Any]) -> tuple[int | None, int | None]:
    """Limits that are divided among ranks, or capped at start-up, are left out: they are not the flags' values."""
    if any(info.get(size) not in (None, 1) for size in ("dp_size", "attn_dp_size", "pp_size")):
        return None, None
    mns = _limit(info.get("max_running_requests"))
    in_effect = {state.get("effective_max_running_requests_per_dp", mns) for state in info.get("internal_states", ())}
    # The cap can change while the server runs, and the effective limit does not show it.
    caps = (_limit(state.get("max_running_requests_cap")) for state in (info, *info.get("internal_states", ())))
    in_effect |= {cap for cap in caps if cap and mns and cap < mns}
    return mns if in_effect <= {mns} else None, _limit(info.get("chunked_prefill_size"))


def _limit(value: object) -> int | None:
    return value if type(value) is int and 0 < value < 2**31 else None


def _root(address: Address) -> str:
    """Return the server's root path. Users may give the URL that they scrape, or their OpenAI client's."""
    return address.path.removesuffix("/metrics").removesuffix("/v1")
