"""Whether the served model is a mixture of experts, and what says so."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from inferaudit.errors import DamagedFile, InputError
from inferaudit.predict.inputs.servers import stated_settings, switch_value
from inferaudit.predict.inputs_report import Evidence
from inferaudit.results.setting_names import limit_value
from inferaudit.runs.run import Run
from inferaudit.runtime import storage
from inferaudit.runtime.decode.documents import read_document

_EXPERT_COUNT = re.compile(r"(moe_)?(num|n)_((local|routed|primary)_)?experts|moe_num_primary_experts")
_MODEL_FOLDER = re.compile(rb'"model_id": ?"([^"\\\x00]+)"')
_HEAD_BYTES = 4096
# These match a name in lower case, with a hyphen for each underscore and space.
_MIXTURES = re.compile(
    r"\ba\d+(\.\d+)?b\b|\d+x\d+(\.\d+)?b\b|moe(\b|\d)|mixtral|dbrx|gpt-?oss|minimax|llama-?4(?![\d.]*b)|grok-?[12]"
    r"|deepseek-?(coder-)?(v[2-9]|r1)(?!.*(distill|qwen|llama|\b\d\d?b\b))|\bdsr1\b|kimi-?(k\d|vl|linear)"
    r"|glm-?(4\.[5-9](?!v-flash)|[5-9](?![\d.]*b))|qwen-?3(\.5)?-(coder-|vl-)?(next|(30|35|122|235|397|480)b)"
    r"|mistral-(large-3|small-4)|snowflake-arctic-(base|instruct)|longcat-flash"
)
_DENSE = re.compile(
    r"llama-?[23]|(code|tiny)llama|llama-\d+b|gemma-?[23]\b|\b(mistral-(7b|nemo)|ministral)|\bphi-?[1-4]|\bgpt-?2\b"
    r"|\bopt-\d|pythia|smollm|\bqwq|qwen-?(1\.5|2)|qwen-?3?-(vl-)?(0\.6|1\.[57]|[2478]|14|32)b|glm-?4-(9|32)b"
)


def find_experts(runs: Sequence[Run], flag: bool | None) -> Evidence | None:
    """All the runs are of one model. `flag` is --moe or --dense, and overrules the files."""
    if flag is not None:
        return Evidence(value=flag, source="flag")
    return next((evidence for source in (_in_configs, _in_settings, _in_names) for evidence in source(runs)), None)


def by_name(model: str) -> bool | None:
    name = re.sub(r"[_ ]", "-", model.rpartition("/")[2].lower())
    return True if _MIXTURES.search(name) else False if _DENSE.search(name) else None


def _in_names(runs: Sequence[Run]) -> Iterator[Evidence]:
    for run in runs:
        # The log has the model's own name, and the result may have an alias.
        for model in (run.server and run.server.model, run.settings["model"]):
            if model and (value := by_name(str(model))) is not None:
                yield Evidence(value=value, source="name")


def _in_settings(runs: Sequence[Run]) -> Iterator[Evidence]:
    for run in runs:
        if run.server and (run.server.setup.has_experts or _spreads_experts(run.server.setup.arguments)):
            yield Evidence(value=True, source="log", path=run.server.path)
        elif _spreads_experts(stated_settings(run)):
            yield Evidence(value=True, source="settings")


def _spreads_experts(settings: dict[str, Any]) -> bool:
    return switch_value(settings.get("enable_expert_parallel")) or (limit_value(settings.get("ep_size")) or 1) > 1


def _in_configs(runs: Sequence[Run]) -> Iterator[Evidence]:
    """Look in the model's own folder, and then beside the results. A folder that cannot be read is no error."""
    with suppress(InputError, DamagedFile, OSError):
        if (folder := _model_folder(runs[0])) and (value := _read_config(folder)) is not None:
            yield Evidence(value=value, source="config")  # without its path, since that may name a person
    for folder in dict.fromkeys(os.path.dirname(run.path) for run in runs if not run.ingested):
        with suppress(InputError, DamagedFile, OSError):
            if (value := _read_config(folder)) is not None:
                yield Evidence(value=value, source="config", path=os.path.join(folder, "config.json"))


def _model_folder(run: Run) -> str | None:
    """Return a local model's folder. A run keeps only the last part of the path, so read it from the result."""
    result = None if run.ingested else storage.find(run.path)
    named = result and _MODEL_FOLDER.search(storage.head(result, _HEAD_BYTES))
    return folder if named and os.path.isdir(folder := named[1].decode(errors="replace")) else None


def _read_config(folder: str) -> bool | None:
    """Whether the folder's config.json has experts. None if there is none, or it does not describe a model."""
    file = storage.find(os.path.join(folder, "config.json"))
    config = read_document(file).value if file else None
    if not isinstance(config, dict):
        return None
    parts = [config, *(part for part in config.values() if isinstance(part, dict))]  # such as `text_config`
    stated = {key: value for part in parts for key, value in part.items() if value}
    if any((limit_value(value) or 0) > 1 for key, value in stated.items() if _EXPERT_COUNT.fullmatch(key)):
        return True
    is_plain_model = "num_hidden_layers" in stated and not any(re.search("expert|moe", key) for key in stated)
    return False if is_plain_model else None
