"""What may be shown of an exception in a user's log. Its message can quote keys, addresses and prompts."""

from __future__ import annotations

import re

from inferaudit.privacy.allow_list import is_harmless_key
from inferaudit.redaction import error_code, reads_as_name

_ERROR_WORDS = (
    "a able aborted about above access actual address after again all allocate allocated allocating allocation "
    "allowed already also am an and another any architecture architectures are argument arguments array as assert "
    "assertion assign at attempted attempting attribute available awq b bad based be because been before being "
    "between bfloat16 bias bind bool both bound bounds broadcast broken buffer built bus but byte bytes call callable "
    "called can cannot capability capacity caught cause channel check checkpoint child class closed code codec "
    "collective compatible compilation compile compiled compiler compute configuration connect connection contain "
    "convert copy correct could cublas current currently dead debug decrease defined denied desired details detected "
    "determine devices dict did died different dim dimension dimensions directory dispatch divisible division do does "
    "download dummy during each ecc either element elements empty encountered enough environment equal errno error "
    "estimated exceed exceeded exceeds exception execution exhausted exist exists exit expected fail failure false "
    "fatal fault fewer field file files find first flash flashinfer float float16 float32 folder for forked found "
    "free from function gated get given gloo got gptq greater had hardware has have hbm head help hip identifier if "
    "illegal implemented import including incompatible increase indices info init initialization initialize "
    "initialized install installed instead instruction insufficient int integer internal into invalid is it item its "
    "keyword kib killed large larger launch layer least left less library list loading local lower lowering make "
    "mamba many match maximum may method mib minimum mismatch missing models module modulo more most multiple "
    "multiprocessing must named nccl need needed needs negative non none nonetype not now npu object occurred on one "
    "only open operation operator option or ordinal other package parameter partition peer permission pipe placement "
    "please port position positional positions positive present proceed process processes provided python pytorch "
    "quantized ran re read received recognize reduce reducing refused register remote repo repository required "
    "requires reserved reset resource response root rpc same sampler see segmentation sequence serve set shape shapes "
    "shard should shutdown side since singleton small smaller so socket some spawn specified stack startup status "
    "stopped stored str string subprocess subscriptable such support supported supports sure symbol system t takes "
    "tensors than that the there this timed to token too tpu tpus transformers tried triggered triton true try trying "
    "tuple two unable unallocated uncorrectable undefined unexpected unhandled unknown unpack unrecognized unsigned "
    "unsupported used user using utf valid validation value values variable vocab warming was were when where which "
    "while will with within without xla xpu yet you your zero"
)
_WORDS = frozenset(_ERROR_WORDS.split())
# Python words these itself, and quotes only names from the program.
_ABOUT_CODE = ("AttributeError", "ImportError", "ModuleNotFoundError", "NameError", "TypeError")
_CODE_NAME = re.compile(r"(?:attribute|named|name|argument|module) '([\w.]+)'|'(\w+)' object")
_PRIVATE_REST = re.compile(
    r"(?is)(?:(?:prompt|text|content|message|input|body|key|token|secret|auth)\w*['\"]?\s*[:=]|passw|bearer).*"
)
# Quoted sentences, objects, lists of token ids, and whatever looks like a path or an address.
_DATA = re.compile(
    r"""(?<!\w)(['"])(?![\w.-]*\1).*?(?:\1(?!\w)|$)|\{.*|(?:\d+,? ){5,}\d+|\S*[/@\\]\S*|\d+(?:[.:-]\d+){2,}"""
)
_WORD = re.compile(r"[^\s'\"`()\[\],:;=<>!?*+%]+")
_NUMBER = re.compile(r"-?\d{1,7}(?:\.\d{1,4})?[kmg]?")
_HIDDEN, _LONGEST = "…", 400


def shown_error(name: str, message: str) -> str:
    """Return `name: message`, with only short numbers and the usual words of errors. The rest becomes an ellipsis."""
    message = message[: 4 * _LONGEST].strip()
    quoted = [a or b for a, b in _CODE_NAME.findall(message)] if name in _ABOUT_CODE else []
    code_names = set(filter(reads_as_name, quoted))
    message = _DATA.sub(_HIDDEN, _PRIVATE_REST.sub(_HIDDEN, message))
    message = _WORD.sub(lambda word: word[0] if word[0] in code_names or _is_usual(word[0]) else _HIDDEN, message)
    message = re.sub(rf"{_HIDDEN}(?:[ ,:=']*{_HIDDEN})+", _HIDDEN, " ".join(message.split()))
    if len(message) > _LONGEST:
        message = f"{message[:_LONGEST].rpartition(' ')[0]} {_HIDDEN}"
    return ": ".join(filter(None, (error_code(name.rpartition(".")[2]), message)))


def _is_usual(word: str) -> bool:
    word = word.lower().rstrip(".")
    parts = re.findall(r"[^._-]+", word)
    return bool(_NUMBER.fullmatch(word)) or all(part in _WORDS or is_harmless_key(part) for part in parts)
