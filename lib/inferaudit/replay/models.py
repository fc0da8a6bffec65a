"""Loading models through transformers, and refusing those that would give a wrong measurement."""

import hashlib
import sys
import textwrap
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.modeling_layers import MtpModel

from inferaudit.errors import InputError
from inferaudit.replay.chat import Conversation, assistant_spans

DTYPES = {"auto": "auto", "float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}
_FINAL_NORMS = ("norm", "ln_f", "norm_f", "final_norm", "final_layernorm", "final_layer_norm")


@dataclass(frozen=True)
class LoadedModel:
    name: str
    network: Any
    tokenizer: Any

    @property
    def config(self) -> Any:
        return self.network.config.get_text_config(decoder=True)

    @property
    def context_length(self) -> int:
        """Models with no table of positions, such as BLOOM, state no limit."""
        stated = getattr(self.config, "max_position_embeddings", None) or getattr(self.config, "max_seq_len", None)
        return int(stated or sys.maxsize)

    def tokenize_chat(self, conversation: Conversation) -> tuple[list[int], list[range]]:
        """Return the tokens that the chat template gives, and the positions of each assistant turn among them."""
        messages = conversation.messages()
        render = partial(self.tokenizer.apply_chat_template, tools=conversation.tools(), tokenize=False)
        try:
            text, spans = assistant_spans(messages, render)
            encoded = self.tokenizer(text, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
            starts, ends = ([pair[side] for pair in encoded["offset_mapping"]] for side in (0, 1))
        except Exception as error:  # a template is a program, and may raise anything
            raise conversation.damaged(f"the chat template fails: {textwrap.shorten(str(error), 300)}") from error
        turns = [range(bisect_right(ends, span.start), bisect_left(starts, span.stop)) for span in spans if span]
        return list(encoded["input_ids"]), turns

    def final_norm(self) -> Any:
        decoder = self.network.get_decoder()
        for name in _FINAL_NORMS:
            if (norm := getattr(decoder, name, None)) is not None:
                return norm
        raise InputError(
            f"{self.name}: no final norm was found in {self.config.model_type}, so its hidden states cannot be read. "
            "Use --draft, without --hidden-dump."
        )


def choose_device(name: str | None) -> torch.device:
    with _refusing(f"Cannot use device {name!r}", "Try --device cpu."):
        device = torch.device(name or torch.accelerator.current_accelerator(check_available=True) or "cpu")
        torch.zeros(1, device=device).item()
    return device


def load_model(name: str, dtype: str | None, device: torch.device) -> LoadedModel:
    if dtype and dtype not in DTYPES:
        raise InputError(f"Unknown dtype {dtype!r}. Choose from: {', '.join(DTYPES)}.")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    source, options = _locate(name)
    with _refusing(
        f"Cannot load {name}", "Give the Hugging Face name, folder or GGUF file of a causal language model."
    ):
        network, loading = transformers.AutoModelForCausalLM.from_pretrained(
            source, dtype=DTYPES[dtype or "auto"], device_map={"": device}, output_loading_info=True, **options
        )
        tokenizer = transformers.AutoTokenizer.from_pretrained(source, **options)
    # transformers fills both of these gaps silently: with random weights, and with an empty vocabulary.
    if missing := sorted(loading["missing_keys"]):
        raise InputError(f"{name} lacks {len(missing)} of its weights, such as {missing[0]}. Use a whole checkpoint.")
    if not tokenizer("a", add_special_tokens=False)["input_ids"]:
        raise InputError(f"{name} has no tokenizer. Save the tokenizer's files beside the weights.")
    with _refusing(f"Cannot run {name} on {device}", "Try another --dtype or --device."), torch.inference_mode():
        output = network(torch.zeros((1, 2), dtype=torch.long, device=device), use_cache=True)
    if output.get("cache") is None:
        raise InputError(f"{name} keeps no KV cache, so it cannot be replayed in chunks. Use a causal language model.")
    return LoadedModel(name, network, tokenizer)


def refuse_eagle_head(name: str) -> None:
    source, options = _locate(name)
    config: dict[str, Any] = {}
    if "gguf_file" not in options:
        with suppress(OSError, ValueError, TypeError):  # `load_model` says why it cannot be read
            config = transformers.PreTrainedConfig.get_config_dict(source)[0]
    remedy = "Serve it, and give the server's log or metrics to inferaudit acceptance."
    if kind := config.get("speculators_model_type"):
        head = "an EAGLE-3 head" if kind == "eagle3" else f"a draft head ({kind})"
        raise InputError(
            f"{name} is {head} in the speculators format, which replay cannot run: the speculators library (0.9.0) "
            f"requires transformers 5.19 or older, and replay needs 5.27 or newer. {remedy}"
        )
    if "eagle" in str(config.get("architectures")).lower():
        raise InputError(f"{name} is an EAGLE head, which transformers cannot run. {remedy}")


def weights_digest(network: Any) -> str:
    digest = hashlib.sha256()
    for weights in network.parameters():
        digest.update(weights.detach().cpu().contiguous().flatten().view(torch.uint8).numpy())
    return digest.hexdigest()


def load_mtp_head(model: LoadedModel) -> Any:
    network, config = model.network, model.config
    remedy = "Name a draft model that shares its vocabulary with --draft, or use --draft ngram."
    if not getattr(config, "num_mtp_layers", None):
        raise InputError(f"{model.name} has no MTP head that transformers can load. {remedy}")
    # transformers finds the head by the layer numbers of the published sizes; it follows the trunk at any depth.
    known = network._keys_to_ignore_on_load_unexpected or ()
    depths = range(config.num_hidden_layers, config.num_hidden_layers + config.num_mtp_layers)
    network._keys_to_ignore_on_load_unexpected = {*known, *(rf"model\.layers\.{depth}\." for depth in depths)}
    with _refusing(f"Cannot load the MTP head of {model.name}", remedy):
        head = MtpModel.from_pretrained(network, device_map={"": network.device})
    model.final_norm()
    return head.eval()


def check_vocabularies(model: LoadedModel, draft: LoadedModel) -> None:
    # By token, not by size: models of one family pad their embeddings differently.
    ours, theirs = model.tokenizer.get_vocab(), draft.tokenizer.get_vocab()
    if ours != theirs:
        raise InputError(
            f"{draft.name} does not share the vocabulary of {model.name}: {len(ours.items() - theirs.items()):,} of "
            f"{len(ours):,} tokens differ, and the draft has {len(theirs):,}. Use a draft model of the same family."
        )


def greedy_picks(logits: torch.Tensor, name: str) -> torch.Tensor:
    best, picks = logits.max(-1)
    # An overflow would otherwise pass for token 0.
    if not best.isfinite().all():
        raise InputError(f"{name} gives logits that are not finite. Try --dtype float32, and check its weights.")
    return picks


@contextmanager
def inputs_of(module: Any) -> Iterator[list[torch.Tensor]]:
    """Collects what `module` is called with; nothing, if it is None."""
    seen: list[torch.Tensor] = []
    hook = module and module.register_forward_pre_hook(lambda _, arguments: seen.append(arguments[0]))
    with hook or nullcontext():
        yield seen


def _locate(name: str) -> tuple[str, dict[str, Any]]:
    path = Path(name).expanduser()
    options: dict[str, Any] = {"trust_remote_code": False}
    if path.is_file():
        if path.suffix.lower() != ".gguf":
            raise InputError(f"{name} is not a GGUF file. Give the model's folder instead.")
        return str(path.parent), options | {"gguf_file": path.name}
    if path.is_dir():
        return str(path), options
    if path.is_absolute() or name.startswith(".") or path.suffix.lower() == ".gguf":
        raise InputError(f"{name}: no such file or folder. Give a Hugging Face name, a folder or a GGUF file.")
    return name, options


@contextmanager
def _refusing(problem: str, remedy: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # torch, transformers, safetensors and the hub share no narrower class
        reason = textwrap.shorten(str(error), 300).rstrip(".") or type(error).__name__
        raise InputError(f"{problem}: {reason}. {remedy}") from error
