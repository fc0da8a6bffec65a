"""Which keys and values from a user's files and commands may be shown."""

from __future__ import annotations

import re
from functools import lru_cache

from inferaudit.engines.settings import spec_of
from inferaudit.privacy.always_hidden import is_private_key
from inferaudit.redaction import holds_credential, is_digest, reads_as_name, without_credentials


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


# A key that ends in one of these names a choice or a thing, so its value may be a short name.
_NAMING = _set(
    "accelerator algo algorithm arch arm attention backend backends branch build cluster commit config dataset "
    "deployment device distribution dtype endpoint engine exp experiment format framework gpu gpus group hardware hw "
    "image impl instance kernel label layout level load machine method metrics mode model name parser path pattern "
    "phase platform policy precision preset profile quant quantization region release revision role run runner "
    "runtime scenario scheduler sha sku split stage strategy subset suite tag tags task tokenizer type variant "
    "version workload connector cls cuda driver sglang torch vllm"
)
# A key with one of these counts something, so its number may be large.
_COUNTING = _set(
    "blocks budget bytes count len length limit max mbbt min mnbt mns ms num requests seed size sizes threshold "
    "throughput tokens total"
)
# With those above, the words of vLLM's and SGLang's arguments, and of usual notes on a sweep.
_OTHER = _set(
    "accept acceptance active adapters all all2all alpha arrival async attainment attn auto base batch batched beam "
    "bench benchmark best beta bits block bs bucket buckets burstiness by cache cached caching cancellation capture "
    "cascade chunk chunked chunks client clients compilation compile completed conc concurrency concurrent "
    "conservativeness context continuous cores cp cpu cpus cudagraph custom data dcp decode decoding deepep delay "
    "dense depth disable disaggregation disk distributed dp draft dram duration e2e e2el eager eagle enable enabled "
    "end enforce eos ep eplb epoch epochs executor expert experts extra factor failed fast fp4 fp8 frac fraction "
    "frequency gamma gb gen gib git goodput gpt grammar graph graphs groups gsp guided hash heads hf hicache hidden "
    "hierarchical hit host ignore images in index input inputs int4 int8 inter interval isl iter iteration iterations "
    "itl k kv latency layers lm loaded logprobs long lookahead lookup lora loras lpm mb mean median mem memory "
    "metadata metric micro mixed mm moe mtp multi n new ngram nnodes no node nodes number of offload offloading "
    "optimization ordered osl out output outputs overlap overlong override p page parallel parallelism params partial "
    "pct pd peak penalty per percentile percentiles pipeline power pp preemption prefill prefills prefix prefixes "
    "prepare presence priority processor prompt prompts qps question queue queued radix ramp random range rank rate "
    "ratio reasoning redundant rep repeat repetition replica replicas report req reqs request retokenized rope round "
    "rounds routing rps running runs s sampling scale scaling schedule scheduled scheduling search sec seconds send "
    "seq seqs sequence serve served server serving shared sharegpt sliding slo sonnet sp space spec speculative start "
    "static std stddev step steps storage stream streaming streams structured suffix swap system temp temperature "
    "tensor test text threads time timeout top topk tp tpot tps trace transfer trial ttft turn turns up use users util "
    "utilization vision waiting warmup warmups weight weights window worker workers world zipf"
)
_WORDS = _NAMING | _COUNTING | _OTHER
_NAMES = _set("model_id tokenizer_id run_id experiment_id commit_id commit_hash git_hash")
_COMMIT_KEY = re.compile(r"commit|sha$|revision|git_hash|version")
_COMMIT = re.compile(r"(?<![0-9a-z])g?[0-9a-f]{7,40}(?![0-9a-z])")
_KEY_WORD = re.compile(r"[a-z]{1,16}\d{0,4}|[a-z]{0,6}\d{1,4}[a-z]{0,6}")
_KEYWORDS = _set("auto default none null nan inf -inf infinity unlimited true false yes no on off enabled disabled")
_AMOUNT = re.compile(r"(-?\d{1,15}(?:\.\d{1,17})?(?:e-?\d\d?)?) ?(?:[kmgt]i?b?|ms|s|x)?")
_SMALL = 100_000
_SECRET_KEY = re.compile(
    r"(^|[._])(\w*keys?|[a-z]*token|secrets?|\w*passw(or)?d|pass(phrase|code)?|pwd?|pin|creds?|credentials?"
    r"|cookies?|auth(orization|n)?|bearer|signature|sas|headers?)($|\.|_(id|value|\d+)$)"
)
_ID_KEY = re.compile(r"(^|_)(id|uuid|hash|build|run|job|date|time|timestamp|image|name|label|tag)$")
_ID = re.compile(r"(?<![0-9a-z])g?[0-9a-f]{7,64}(?![0-9a-z])")
# A flag that ends in one of these says where something is.
_PLACES = _set("address code devices dir file filename folder goodput home host output percentiles port template url")
_SHORT_NAME = re.compile(r"[\w.,+=/()%: -]{1,120}")
_SECRET_OR_ADDRESS = re.compile(r"://|\b\d+(\.\d+){3}\b|\.(com|net|org|io|ai|internal|local)\b|key|secret|passw", re.I)
_PLAIN_ARGUMENT = re.compile(r"[\w.,:+/@~ ${}-]*")


def may_show_key(key: str) -> bool:
    """A key must read as words. Inside an object, where keys are often data, they must be known words."""
    first, *nested = key.split(".")
    if holds_credential(first.replace("_", "-")) or holds_credential(first):
        return False
    words = [word for word in first.split("_") if word]
    is_words = len(words) <= 8 and all(_KEY_WORD.fullmatch(word) or _is_known(word) for word in words)
    return is_words and all(map(is_harmless_key, nested))


@lru_cache(maxsize=4096)
def is_harmless_key(key: str) -> bool:
    return key in _NAMES or spec_of(key) is not None or all(map(_is_known, _words(key)))


@lru_cache(maxsize=4096, typed=True)
def may_show_value(key: str, value: str | float | None) -> bool:
    if value is None or isinstance(value, bool) or (isinstance(value, str) and is_digest(value)):
        return True
    if not is_harmless_key(key):
        return isinstance(value, str) and value.lower() in ("true", "false")
    if not isinstance(value, str):
        return _may_show_number(key, value)
    if value.lower() in _KEYWORDS or not value:
        return True
    if all(amounts := [_AMOUNT.fullmatch(item.strip()) for item in value.lower().split(",")]):
        return all(_may_show_number(key, float(amount[1])) for amount in amounts if amount)
    if key not in _NAMES and not _is_server_argument(key) and not any(word in _NAMING for word in _words(key)[-1:]):
        return False
    return reads_as_name(_COMMIT.sub("0", value) if _COMMIT_KEY.search(key) else value)


def is_secret_key(key: str) -> bool:
    return spec_of(key) is None and not key.endswith("per_token") and _SECRET_KEY.search(key) is not None


def may_show_named(key: str, text: str) -> bool:
    """The rule for a value that the user asked to see, as a label or a mapped column: it must read as words."""
    if is_secret_key(key) or holds_credential(text) or without_credentials(text) != text:
        return False
    is_id = _COMMIT_KEY.search(key) or _ID_KEY.search(key) or spec_of(key)
    return bool(_AMOUNT.fullmatch(text)) or reads_as_name(_ID.sub("0", text) if is_id else text)


def may_show_config_name(key: str, name: str) -> bool:
    """The rule for a name that someone gave a config, in a column, a heading or a config file."""
    is_name = _SHORT_NAME.fullmatch(name) and reads_as_name(name) and not _SECRET_OR_ADDRESS.search(name)
    return bool(is_name) and not is_private_key(key) and not is_secret_key(key)


def may_show_argument(name: str, text: str) -> bool:
    """The rule for the value of a flag or a variable in a command. `name` is empty for a word before any flag."""
    if not may_show_named(name or "name", text) or not _PLAIN_ARGUMENT.fullmatch(text):
        return False
    is_known = not name or name == "m" or _words(name)[-1] in _NAMING | _PLACES or is_harmless_key(name)
    return is_known or text.lower() in _KEYWORDS or re.fullmatch(r"\d{1,3}([.,]\d{1,3})*", text) is not None


def _is_server_argument(key: str) -> bool:
    return bool((spec := spec_of(key)) and spec.arguments and spec.role != "limit")


def _may_show_number(key: str, number: float) -> bool:
    counts = _is_server_argument(key) or not _COUNTING.isdisjoint(_words(key))
    return abs(number) < _SMALL or counts or _COMMIT_KEY.search(key) is not None


def _words(key: str) -> list[str]:
    return [word for joined in re.findall(r"[^._]+", key) for word in _split(joined) or [joined]]


def _is_known(word: str) -> bool:
    return word in _WORDS or re.fullmatch(r"p?\d{1,3}", word) is not None or bool(_split(word))


@lru_cache(maxsize=4096)
def _split(joined: str) -> tuple[str, ...]:
    """Split a lower-cased camelCase key into known words. Return nothing if it contains an unknown one."""
    if joined in _WORDS:
        return (joined,)
    for end in range(2, min(len(joined) - 1, 17)):
        if joined[:end] in _WORDS and (rest := _split(joined[end:])):
            return (joined[:end], *rest)
    return ()
