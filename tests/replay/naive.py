"""The metric straight from its definition: no cache, no chunks, and a whole pass for every drafted token."""

import torch
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM


def network(name, **options):
    return AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32, **options)


def positions(tokens, k, stride):
    return range(stride, len(tokens) - k + 1, stride)


@torch.inference_mode()
def greedy(model, tokens):
    return model(torch.tensor([tokens]), use_cache=False).logits[0].argmax(-1).tolist()


def hiddens(model, tokens):
    """The output of the last block."""
    seen = []
    blocks = model.transformer.h if hasattr(model, "transformer") else model.model.layers
    with blocks[-1].register_forward_hook(lambda _, inputs, output: seen.append(output)):
        greedy(model, tokens)
    return seen[0][0]


@torch.inference_mode()
def drafts(model, tokens, k, stride):
    chains = {}
    for position in positions(tokens, k, stride):
        context = tokens[: position + 1]
        for _ in range(k):
            logits = model(torch.tensor([context]), use_cache=False, logits_to_keep=1).logits
            context.append(int(logits[0, -1].argmax()))
        chains[position] = context[-k:]
    return chains


@torch.inference_mode()
def next_logits(model, context):
    return model(torch.tensor([context]), use_cache=False, logits_to_keep=1).logits[0, -1]


def accepted(model, context, chain):
    """The drafts that the model would have picked itself, up to the first that it would not."""
    count = 0
    while count < len(chain) and next_logits(model, context + chain[:count]).argmax() == chain[count]:
        count += 1
    return count


def speculative_decoding(model, draft, prompt, k, rounds):
    """Return the text, and by the position of the last token before each round, its drafts and how many were kept."""
    text, log = list(prompt), {}
    for _ in range(rounds):
        chain = []
        for _ in range(k):
            chain.append(int(next_logits(draft, text + chain).argmax()))
        picks = greedy(model, text + chain)[len(text) - 1 :]
        kept = next((slot for slot in range(k) if chain[slot] != picks[slot]), k)
        log[len(text) - 1] = chain, kept
        text += picks[: kept + 1]
    return text, log


@torch.inference_mode()
def mtp_drafts(folder, tokens, k, stride):
    """Builds the head from the checkpoint's tensors, without transformers' MtpModel."""
    trunk = network(folder)
    depth = trunk.config.num_hidden_layers
    block = network(folder, num_hidden_layers=depth + 1).model.layers[depth]
    weights = load_file(folder / "model.safetensors")

    def norm(name, states):
        scale = weights[f"model.layers.{depth}.{name}.weight"]
        return torch.nn.functional.rms_norm(states, scale.shape, scale, trunk.config.rms_norm_eps)

    def head(context, previous):
        pairs = torch.cat([norm("enorm", trunk.model.embed_tokens(torch.tensor(context))), norm("hnorm", previous)], -1)
        states = (pairs @ weights[f"model.layers.{depth}.eh_proj.weight"].T)[None]
        rotation = trunk.model.rotary_emb(states, torch.arange(len(context))[None])
        causal = torch.full((len(context), len(context)), -torch.inf).triu(1)[None, None]
        return block(states, attention_mask=causal, position_embeddings=rotation)[0, -1:]

    states, chains = hiddens(trunk, tokens), {}
    for position in positions(tokens, k, stride):
        context, previous = tokens[: position + 1], torch.cat([torch.zeros_like(states[:1]), states[:position]])
        for _ in range(k):
            state = head(context, previous)
            context.append(int(trunk.lm_head(norm("shared_head.norm", state)).argmax()))
            previous = torch.cat([previous, state])
        chains[position] = context[-k:]
    return chains
