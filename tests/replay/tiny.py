"""Tiny random models, saved as real checkpoints. Nothing is downloaded."""

import json
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

HIDDEN = 32
ALPHABET = sorted(pre_tokenizers.ByteLevel.alphabet())
# Weights this wide make every pick depend on its context, so that a wrong cache changes the result.
SHAPE = {
    "vocab_size": 256,
    "hidden_size": HIDDEN,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "max_position_embeddings": 4096,
    "initializer_range": 0.3,
    "bos_token_id": None,
    "eos_token_id": None,
    "pad_token_id": None,
}
GROUPED = {"intermediate_size": 48, "num_key_value_heads": 2, "head_dim": 16}
EXPERTS = {"moe_intermediate_size": 16, "n_routed_experts": 4, "num_experts_per_tok": 2, "first_k_dense_replace": 1}
EXPERTS |= {"num_experts": 4, "n_group": 1, "topk_group": 1, "num_mtp_layers": 1}
LATENT = {"intermediate_size": 48, "num_key_value_heads": 2, "q_lora_rank": 16, "kv_lora_rank": 16}
LATENT |= {"qk_rope_head_dim": 8, "qk_nope_head_dim": 8, "v_head_dim": 16}
MTP_SHAPES = {
    "glm4_moe": GROUPED | EXPERTS,
    "deepseek_v3": LATENT | EXPERTS,
    "param2moe": GROUPED | EXPERTS,
    "sarvam_mla": LATENT | EXPERTS,
    "sarvam_moe": GROUPED | EXPERTS,
}


def save_tokenizer(folder, alphabet=ALPHABET):
    """One token a byte."""
    tokenizer = Tokenizer(models.BPE({symbol: index for index, symbol in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(folder)


def tiny_model(folder, seed=0, architecture="gpt2", **config):
    torch.manual_seed(seed)
    AutoModelForCausalLM.from_config(AutoConfig.for_model(architecture, **SHAPE | config)).save_pretrained(folder)
    save_tokenizer(folder)
    return Path(folder)


def tiny_mtp_model(folder, architecture="glm4_moe"):
    """Laid out as published checkpoints are: the head is one more layer than the config declares."""
    folder = tiny_model(folder, 0, architecture, num_hidden_layers=3, **MTP_SHAPES[architecture])
    weights = {name: value.clone() for name, value in load_file(folder / "model.safetensors").items()}
    weights["model.layers.2.eh_proj.weight"] = torch.randn(HIDDEN, 2 * HIDDEN) * 0.3
    # Uneven scales tell a state before a norm from the state after it.
    for norm in ("norm", "layers.2.enorm", "layers.2.hnorm", "layers.2.shared_head.norm"):
        weights[f"model.{norm}.weight"] = torch.rand(HIDDEN) + 0.5
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"num_hidden_layers": 2}))
    return folder


def tiny_gguf(path):
    """A one-layer Llama with Q8_0 matrices."""
    import gguf

    torch.manual_seed(0)
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(512)
    writer.add_embedding_length(HIDDEN)
    writer.add_feed_forward_length(HIDDEN)
    writer.add_block_count(1)
    writer.add_head_count(2)
    writer.add_head_count_kv(2)
    writer.add_rope_dimension_count(16)
    writer.add_layer_norm_rms_eps(1e-5)
    tokens = [*ALPHABET, "th", "<s>", "</s>"]
    writer.add_vocab_size(len(tokens))
    writer.add_tokenizer_model("gpt2")
    writer.add_token_list(tokens)
    writer.add_token_types([1] * 257 + [3, 3])
    writer.add_token_merges(["t h"])
    writer.add_bos_token_id(257)
    writer.add_eos_token_id(258)
    square = ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down")
    rows = {"token_embd": len(tokens), "output": len(tokens)} | {f"blk.0.{name}": HIDDEN for name in square}
    kind = gguf.GGMLQuantizationType.Q8_0
    for name, count in rows.items():
        writer.add_tensor(
            f"{name}.weight", gguf.quantize(torch.randn(count, HIDDEN).numpy() * 0.3, kind), raw_dtype=kind
        )
    for name in ("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"):
        writer.add_tensor(f"{name}.weight", torch.ones(HIDDEN).numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return Path(path)
