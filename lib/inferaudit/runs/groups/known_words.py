"""Words that mean the same in everybody's names: GPUs, engines, precisions and families of models."""

from __future__ import annotations

import re
from collections.abc import Collection
from functools import lru_cache

from inferaudit.results.parameters import model_key

_GPUS = (
    r"a(10g?|16|30|40|100|800|[456]000)|g?[hb](20|100|200|300|800)|l(4|20|40s?)|t4|v100|mi\d{3}[ax]?"
    r"|(rtx[-_ ]?)?(pro[-_ ]?[456]000|[345]0[6-9]0([-_ ]?ti)?)|gaudi\d?|tpu|cpu"
)
_ENGINES = r"vllm|sglang|trt(-?llm)?|tensorrt(-llm)?|triton|tgi|lmdeploy|llama[-_.]?cpp|ollama|dynamo|nim"
_PRECISIONS = r"(nv|mx)?[bf]?fp?(4|8|16|32)|int[48]|w\d+a\d+|[48]-?bit|awq|gptq|gguf|bnb|marlin|q\d(_[0k])?(_[sml])?"
_FAMILIES = r"llama(?![-_.]?cpp)|qwen|mistral|mixtral|gemma|deepseek|glm|phi|gpt[-_]?oss|kimi|nemotron|granite|falcon"
# Some registries write `v0.3` as `v0-3`. A size, as in `llama-2-7b`, is no part of a version.
_DASH_IN_VERSION = re.compile(r"(?<=\d)-(?=\d(-|$))")


def _word(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![a-z\d.])(?:\d+x)?(?:{pattern})(?:x\d+)?(?![a-z\d])", re.IGNORECASE)


_HARDWARE, DEPLOYMENT_WORD = _word(_GPUS), _word(f"{_GPUS}|{_ENGINES}|{_PRECISIONS}")
_MODEL = _word(rf"(?:{_FAMILIES})(?:[-_]?v?\d+(?:\.\d)?(?![\db]))?(?:[-_]?moe)?(?:[-_]?\d+(?:\.\d)?b)?")
_QUANTISED = re.compile(rf"([-.](?:{_PRECISIONS}|quantized|dynamic|static|block|kv))+$", re.IGNORECASE)


@lru_cache(maxsize=4096)
def deployment_words(name: str, *, only_hardware: bool = False) -> str:
    """Return the GPUs, engines and precisions that a name holds."""
    matches = (_HARDWARE if only_hardware else DEPLOYMENT_WORD).finditer(name)
    return " ".join({match[0].lower(): match[0] for match in matches}.values())


def model_in(name: str) -> str | None:
    return match[0] if (match := _MODEL.search(name)) else None


@lru_cache(maxsize=4096)
def without_precision(model: str) -> str:
    return _QUANTISED.sub("", model)


def base_model(model: object) -> str:
    """Return one name for a model and its quantisations, which are configs that serve one workload."""
    return _DASH_IN_VERSION.sub(".", without_precision(model_key(model)).removeprefix("meta-"))


def whole_model(named: str, models: Collection[str]) -> str:
    """Return the stated model that a short name such as `llama31` can only mean, or else that name."""

    def letters(model: str) -> str:
        return re.sub(r"[\W_]", "", base_model(model))

    fitting = sorted((model for model in models if letters(model).startswith(letters(named))), key=len)
    return without_precision(fitting[0]) if len(set(map(base_model, fitting))) == 1 else named
