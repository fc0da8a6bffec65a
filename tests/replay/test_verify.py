import shutil
from contextlib import nullcontext

import pytest
import torch

from inferaudit.replay.drafters import Branches
from inferaudit.replay.verify import Verifier
from tests.replay import naive, tiny
from tests.replay.test_engine import DISTILGPT2, DRAFTERS, GPT2, PROSE, TOKENS, load, rewrite_weights


def verified(loaded, tokens=TOKENS, k=4, stride=4, chunk=16, **options):
    """The chain and its verdict, by position."""
    chunks = loaded.replay(tokens, k=k, stride=stride, chunk=chunk, drafts=True, hiddens=False, verify=True, **options)
    return {pos: (chain, part.verdicts[pos]) for part in chunks for pos, chain in part.drafts.items()}


def near_pair(folder, architecture="gpt2", **config):
    """A model, and a copy with a little noise, which agrees with it some of the time."""
    model = tiny.tiny_model(folder / "model", 1, architecture, **config)
    draft = shutil.copytree(model, folder / "draft")
    rewrite_weights(draft, lambda weights: {name: w + 0.015 * torch.randn_like(w) for name, w in weights.items()})
    return model, draft


def distribution(network, context, temperature):
    return (naive.next_logits(network, context) / temperature).softmax(-1)


@pytest.mark.parametrize("rounds", [6, pytest.param(30, marks=pytest.mark.slow)])
def test_gpt2_with_distilgpt2_agrees_with_speculative_decoding_round_by_round(rounds):
    loaded = load(GPT2, DISTILGPT2)
    prompt = loaded.tokenize(PROSE)[:20]
    text, log = naive.speculative_decoding(naive.network(GPT2), naive.network(DISTILGPT2), prompt, 4, rounds)
    ours = verified(loaded, text + [0] * 4, stride=1, chunk=32, scored=log)
    assert {pos: (chain, verdict.accepted) for pos, (chain, verdict) in ours.items()} == log
    assert len({kept for _, kept in log.values()}) > 2


def test_gpt2_on_text_that_it_did_not_write():
    loaded, model = load(GPT2, DISTILGPT2), naive.network(GPT2)
    tokens = loaded.tokenize(PROSE)[:44]
    for pos, (chain, verdict) in verified(loaded, tokens, stride=8).items():
        assert verdict.accepted == naive.accepted(model, tokens[: pos + 1], chain)
    assert {verdict.accepted for _, verdict in verified(load(GPT2, GPT2), tokens, stride=8).values()} == {4}


@pytest.mark.parametrize(("architecture", "config"), DRAFTERS)
def test_each_kind_of_cache_verifies_like_the_naive_version(tmp_path, architecture, config):
    model, draft = near_pair(tmp_path, architecture, **config)
    network, loaded = naive.network(model), load(model, draft)
    ours = verified(loaded, chunk=3)
    assert ours == verified(loaded, chunk=20)
    expected = [naive.accepted(network, TOKENS[: pos + 1], chain) for pos, (chain, _) in ours.items()]
    assert [verdict.accepted for _, verdict in ours.values()] == expected and len(set(expected)) > 1
    for _, verdict in verified(load(model, model), temperature=1).values():
        assert verdict.accept_probs == pytest.approx([1] * 4, abs=1e-3)


def test_an_mtp_head_is_verified(tmp_path):
    folder = tiny.tiny_mtp_model(tmp_path)
    network, loaded = naive.network(folder), load(folder)
    for pos, (chain, verdict) in verified(loaded, temperature=2, greedy_drafts=True).items():
        chances = [distribution(network, TOKENS[: pos + 1] + chain[:j], 2)[chain[j]].item() for j in range(4)]
        assert verdict.accept_probs == pytest.approx(chances, rel=1e-3)
    assert all(0 < min(verdict.accept_probs) < 1 for _, verdict in verified(loaded, temperature=2).values())


@pytest.mark.parametrize("draft_architecture", ["gpt2", "bloom"])
def test_the_first_slot_at_a_temperature_is_the_overlap_of_the_two_distributions(tmp_path, draft_architecture):
    model, draft = tiny.tiny_model(tmp_path / "a", 0), tiny.tiny_model(tmp_path / "b", 1, draft_architecture)
    loaded, networks = load(model, draft), [naive.network(name) for name in (model, draft)]
    ours, again = (verified(loaded, temperature=1.5, chunk=chunk) for chunk in (3, 512))
    for pos, (_, verdict) in ours.items():
        overlap = torch.minimum(*(distribution(network, TOKENS[: pos + 1], 1.5) for network in networks)).sum()
        assert verdict.accept_probs[0] == pytest.approx(overlap.item(), rel=1e-3)
        assert verdict.accept_probs == pytest.approx(again[pos][1].accept_probs, rel=1e-3)
        assert verdict.accepted == again[pos][1].accepted


def test_survival_at_a_temperature_is_that_of_rejection_sampling():
    """On Markov chains of three tokens, whose exact survival is a matrix power."""
    p = torch.tensor([[0.6, 0.3, 0.1], [0.1, 0.1, 0.8], [0.3, 0.4, 0.3]])
    q = torch.tensor([[0.1, 0.3, 0.6], [0.1, 0.2, 0.7], [0.9, 0.05, 0.05]])
    count = 5000

    def branches(table):
        grow = lambda: nullcontext(lambda tokens: table[tokens].log())  # noqa: E731
        return Branches(list(range(count)), table[[0] * count].log(), grow)

    verdicts = list(Verifier("p", 3, 1, seed=0).verify_sampled(branches(p), branches(q), "q").values())
    exact = [torch.minimum(p, q).matrix_power(depth)[0].sum().item() for depth in (1, 2, 3)]
    expected = torch.tensor([verdict.accept_probs for verdict in verdicts]).cumprod(1).mean(0)
    assert expected.tolist() == pytest.approx(exact, abs=0.005)
    sampled = [sum(verdict.accepted >= depth for verdict in verdicts) / count for depth in (1, 2, 3)]
    assert sampled == pytest.approx(exact, abs=0.025)
