import json
import random
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

from inferaudit.errors import InputError
from inferaudit.replay import engine
from inferaudit.replay.drafters import SHARED_PASS_ARCHITECTURES
from tests.replay import naive, tiny

GPT2, DISTILGPT2 = "openai-community/gpt2", "distilbert/distilgpt2"
TOKENS = random.Random(0).choices(range(256), k=52)
PROSE = (
    "A draft model guesses a few tokens ahead, and the large model checks them all in one pass. When the guesses are "
    "good, the user sees the same text sooner. When they are bad, the work is thrown away and nothing is gained. "
    "The only way to know which of the two will happen is to measure it on the kind of text that the server will see. "
)
LINEAR = {
    "layer_types": ["linear_attention", "full_attention"],
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 2,
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 8,
}
DRAFTERS = [
    *(
        (name, {} if name.startswith("gpt") else tiny.GROUPED)
        for name in SHARED_PASS_ARCHITECTURES
        if name != "mistral"
    ),
    ("mistral", tiny.GROUPED | {"sliding_window": None}),
    ("mistral", tiny.GROUPED | {"sliding_window": 6}),
    ("qwen3_5_text", tiny.GROUPED | LINEAR),
    ("bloom", {}),
]


def load(model, draft=None, dtype=None, device="cpu", need_drafter=True):
    return engine.load(str(model), draft and str(draft), dtype=dtype, device=device, need_drafter=need_drafter)


def replayed(loaded, tokens=TOKENS, k=4, stride=8, chunk=16, drafts=True, hiddens=False):
    chunks = list(loaded.replay(tokens, k=k, stride=stride, chunk=chunk, drafts=drafts, hiddens=hiddens))
    assert [len(part.greedy) for part in chunks] == [
        len(tokens[at : at + chunk]) for at in range(0, len(tokens), chunk)
    ]
    return engine.Chunk(
        [pick for part in chunks for pick in part.greedy],
        {position: chain for part in chunks for position, chain in part.drafts.items()},
        b"".join(part.hiddens for part in chunks),
    )


def rewrite_weights(folder, change):
    weights = {name: value.clone() for name, value in load_file(folder / "model.safetensors").items()}
    save_file(change(weights), folder / "model.safetensors", {"format": "pt"})


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tiny.tiny_model(tmp_path_factory.mktemp("model"), 0)


@pytest.fixture
def spare(model, tmp_path):
    return shutil.copytree(model, tmp_path / "spare")


@pytest.mark.parametrize(("length", "chunks"), [(68, (32, 25)), pytest.param(520, (512, 64), marks=pytest.mark.slow)])
def test_gpt2_with_distilgpt2_agrees_with_the_naive_version(length, chunks):
    loaded = load(GPT2, DISTILGPT2)
    assert (loaded.context_length, loaded.hidden_size, loaded.drafter_name) == (1024, 768, DISTILGPT2)
    tokens = loaded.tokenize(PROSE * 20)[:length]
    greedy = naive.greedy(naive.network(GPT2), tokens)
    drafts = naive.drafts(naive.network(DISTILGPT2), tokens, 4, 16)
    assert len(drafts) == (length - 4) // 16
    for chunk in chunks:
        assert replayed(loaded, tokens, stride=16, chunk=chunk) == engine.Chunk(greedy, drafts, b"")


@pytest.mark.parametrize(("architecture", "config"), DRAFTERS)
def test_each_kind_of_cache_agrees_with_the_naive_version(tmp_path, architecture, config):
    folder = tiny.tiny_model(tmp_path, 1, architecture, **config)
    network, loaded = naive.network(folder), load(folder, folder)
    expected = engine.Chunk(naive.greedy(network, TOKENS), naive.drafts(network, TOKENS, 4, 8), b"")
    for chunk in (5, 16, 512):
        assert replayed(loaded, chunk=chunk) == expected


@pytest.mark.parametrize(("k", "stride", "chunk"), [(1, 8, 16), (4, 1, 7), (3, 5, 1), (4, 64, 16)])
def test_unusual_settings(model, k, stride, chunk):
    drafts = replayed(load(model, model), k=k, stride=stride, chunk=chunk).drafts
    assert drafts == naive.drafts(naive.network(model), TOKENS, k, stride)


@pytest.mark.parametrize("architecture", tiny.MTP_SHAPES)
def test_the_mtp_head_agrees_with_the_naive_version(tmp_path, architecture):
    folder = tiny.tiny_mtp_model(tmp_path, architecture)
    loaded = load(folder)
    assert loaded.drafter_name == "MTP head"
    expected = engine.Chunk(naive.greedy(naive.network(folder), TOKENS), naive.mtp_drafts(folder, TOKENS, 4, 3), b"")
    assert len({tuple(chain) for chain in expected.drafts.values()}) > 10
    for chunk in (5, 12):
        assert replayed(loaded, stride=3, chunk=chunk) == expected
    assert replayed(load(folder, dtype="bfloat16"), stride=3).drafts.keys() == expected.drafts.keys()


def test_hiddens_are_the_last_blocks_output_in_bf16(model):
    loaded = load(model, need_drafter=False)
    assert loaded.drafter_name is None
    expected = naive.hiddens(naive.network(model), TOKENS)
    result = replayed(loaded, drafts=False, hiddens=True)
    states = torch.frombuffer(bytearray(result.hiddens), dtype=torch.bfloat16).reshape(-1, loaded.hidden_size)
    torch.testing.assert_close(states.float(), expected, rtol=2**-8, atol=1e-4)
    assert result.drafts == {}


def test_a_gguf_file(tmp_path, capsys):
    path = tiny.tiny_gguf(tmp_path / "tiny.gguf")
    loaded = load(path, path)
    tokens = loaded.tokenize(PROSE)[:52]
    network = naive.network(tmp_path, gguf_file=path.name)
    assert replayed(loaded, tokens) == engine.Chunk(
        naive.greedy(network, tokens), naive.drafts(network, tokens, 4, 8), b""
    )
    assert capsys.readouterr().out == ""


def test_the_shorter_context_counts(model, tmp_path):
    loaded = load(model, tiny.tiny_model(tmp_path, 1, max_position_embeddings=52))
    assert loaded.context_length == 52
    assert max(replayed(loaded).drafts) == 48
    with pytest.raises(InputError, match="53 tokens exceed the context of 52"):
        replayed(loaded, [*TOKENS, 0])


def refused(message, *arguments, **options):
    with pytest.raises(InputError, match=message) as error:
        load(*arguments, **options)
    assert "\n" not in str(error.value)


def test_unusable_requests(model, tmp_path):
    refused("no MTP head.*--draft", model)
    refused("Unknown dtype 'int3'.*bfloat16", model, dtype="int3")
    for device in ("abacus", "cuda:99", "meta"):
        refused("Cannot use device.*--device cpu", model, device=device)
    refused("no such file or folder", tmp_path / "absent")
    refused("Cannot load", tmp_path)
    refused("not a GGUF file", model / "model.safetensors")
    (tmp_path / "cut.gguf").write_bytes(b"GGUF")
    refused("Cannot load", tmp_path / "cut.gguf")


def test_a_vocabulary_of_the_same_size_in_another_order(model, spare):
    tiny.save_tokenizer(spare, tiny.ALPHABET[::-1])
    refused("does not share the vocabulary", model, spare)


def test_a_missing_tokenizer(spare):
    for path in spare.glob("tokenizer*"):
        path.unlink()
    refused("tokenizer", spare, need_drafter=False)


def test_missing_weights_are_not_made_up(spare):
    rewrite_weights(spare, lambda weights: {name: value for name, value in weights.items() if "h.1." not in name})
    refused("lacks 12 of its weights", spare, need_drafter=False)


def test_a_checkpoint_stripped_of_its_mtp_head(tmp_path):
    refused(
        "Cannot load the MTP head.*--draft", tiny.tiny_model(tmp_path, 0, "glm4_moe", **tiny.MTP_SHAPES["glm4_moe"])
    )


def test_an_encoder(tmp_path):
    refused("keeps no KV cache", tiny.tiny_model(tmp_path, 0, "bert", intermediate_size=8), need_drafter=False)


def test_a_checkpoints_own_code_is_never_run(spare):
    (spare / "own.py").write_text(f"open({str(spare / 'ran')!r}, 'w').close()")
    classes = {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}
    (spare / "config.json").write_text(json.dumps({"model_type": "own", "auto_map": classes}))
    refused("custom code", spare)
    assert not (spare / "ran").exists()


def test_nan_weights_do_not_pass_for_token_zero(model, spare):
    rewrite_weights(spare, lambda weights: weights | {"transformer.ln_f.bias": torch.full((tiny.HIDDEN,), torch.nan)})
    with pytest.raises(InputError, match="spare gives logits that are not finite"):
        replayed(load(model, spare))
