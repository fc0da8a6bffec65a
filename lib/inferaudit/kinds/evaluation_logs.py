"""How the logs of evaluation tools are told from other files."""

from __future__ import annotations

import re

from inferaudit.runtime.storage import File

INSPECT_ARCHIVE = ".eval"
_LM_EVAL_NAME = re.compile(r"samples_.+_\d{4}-\d\d-\d\dT.*\.jsonl")
_LM_EVAL_RESULTS_NAME = re.compile(r"results_\d{4}-\d\d-\d\dT\d\d-\d\d-\d\d\.\d+\.json")
_LM_EVAL_START = re.compile(rb'\s*\{[^\n]*?"doc_id"\s*:')
_LM_EVAL_KEYS = re.compile(rb'"(filtered_resps|doc_hash)"\s*:')
_INSPECT_KEYS = re.compile(rb'\s*\{.*?"eval"\s*:\s*\{.*?"task_id"\s*:', re.DOTALL)


def is_lm_eval_samples(file: File, head: bytes) -> bool:
    """The name counts too, since a long prompt may push the telling keys out of `head`."""
    return bool(_LM_EVAL_START.match(head)) and bool(_LM_EVAL_KEYS.search(head) or _LM_EVAL_NAME.fullmatch(file.name))


def is_lm_eval_results(file: File, head: bytes) -> bool:
    if _LM_EVAL_RESULTS_NAME.fullmatch(file.name) and b'"results"' in head:
        return True
    return re.match(rb'\s*\{\s*"results"\s*:\s*\{', head) is not None and b'"alias"' in head


def is_inspect_log(file: File, head: bytes) -> bool:
    name = file.name.lower()
    if name.endswith(".json"):  # logs.json and listing.json only list the logs of a folder
        return name not in ("logs.json", "listing.json") and _INSPECT_KEYS.match(head[: 2**12]) is not None
    return name.endswith(INSPECT_ARCHIVE)
