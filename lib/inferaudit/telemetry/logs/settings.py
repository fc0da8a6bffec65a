"""The performance settings that a start-up line states. Only listed names are taken: the line can hold API keys."""

from __future__ import annotations

import re

from inferaudit.engines.settings import arguments_of
from inferaudit.redaction import digest, holds_credential

Settings = dict[str, str | int | float | bool]

_VLLM, _SGLANG = arguments_of("vllm"), arguments_of("sglang")
# Each spelling in a log, and the name of its flag.
_NAMES = {
    "sglang": {name: name for name in _SGLANG},
    "vllm": {name: name for name in (*_VLLM, "num_speculative_tokens")}
    | {
        "max_seq_len": "max_model_len",
        "chunked_prefill_enabled": "enable_chunked_prefill",
        "num_spec_tokens": "num_speculative_tokens",
    },
}
# Arguments that do not tell one config from another, but that advice must know or a new command must keep.
_ARGUMENTS = {
    "vllm": {
        *_VLLM,
        *("api_server_count", "performance_mode", "trust_remote_code", "disable_log_stats"),
        *("enable_extensible_kv_cache", "all2all_backend", "mamba_cache_mode"),
    },
    "sglang": {
        *_SGLANG,
        *("pp_max_micro_batch_size", "max_mamba_cache_size", "mamba_full_memory_ratio"),
        *("decode_log_interval", "trust_remote_code"),
    },
}
_OPENING = re.compile(r"[({\[]")
_INNERMOST = re.compile(r"[({\[][^(){}\[\]]*[)}\]]")
_MAX_DEPTH = 6
_PAIR = re.compile(r"(?<![\w-])(\w{1,40})'?(?:=|: )'?([\w.+-]{1,40})'?(?=[,)}]|\.?\s*$)", re.ASCII)
_VARIES_BY_START = re.compile(
    r"""(, )?'?\b\w{0,40}(host|port|addr|api_key|hf_token|seed|log_file|uds)'?(=|: )(\[[^\]]*\]|'[^']*'|[^,)}]*)"""
)
_SPECULATIVE_METHOD = re.compile(r"speculative_config'?(?:=|: )[{S][^)}]{0,500}?\bmethod'?(?:=|: )'(\w{1,40})'")


def read_settings(engine: str, text: str) -> Settings:
    """Return the settings in `text` that are not None. Of a repeated name, as in a nested config, take the first."""
    names, stated = _NAMES[engine], dict[str, str]()
    for key, value in _PAIR.findall(text):
        if key in names and not holds_credential(value):
            stated.setdefault(names[key], value)
    if method := _SPECULATIVE_METHOD.search(text):
        stated["speculative_method"] = method[1]
    return {name: _typed(value.rstrip(".")) for name, value in stated.items() if value != "None"}


def read_arguments(engine: str, text: str) -> Settings:
    """Return the arguments that `text` lists in its first brackets, without those of nested configs."""
    body = _OPENING.split(text, 1)[-1]
    for _ in range(_MAX_DEPTH):
        body, removed = _INNERMOST.subn("", body)
        if not removed:
            break
    names = _ARGUMENTS[engine]
    return {
        name: _typed(value)
        for name, value in _PAIR.findall(body)
        if name in names and value != "None" and (value.isdigit() or not holds_credential(value))
    }


def arguments_digest(text: str) -> str:
    """Digest the arguments that `text` lists, except those that differ between replicas, such as the port."""
    return digest(_VARIES_BY_START.sub("", text.strip()))


def _typed(value: str) -> str | int | float | bool:
    if len(value) <= 18 and value.removeprefix("-").isdigit():
        return int(value)
    if re.fullmatch(r"-?\d+\.\d+", value):
        return float(value)
    return value == "True" if value in ("True", "False") else value.removeprefix("torch.")
