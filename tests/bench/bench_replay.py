"""Replay's tokens a second beside the naive version's: GPT-2 with DistilGPT-2, in float32 on one CPU thread."""

import subprocess
import time

from tests.bench.measure import HERE

ROOT = HERE.parents[1]
MODEL, DRAFT = "openai-community/gpt2", "distilbert/distilgpt2"
TOKENS, K, STRIDE, CHUNK = 512, 4, 16, 512


def run():
    subprocess.run(["make", "--silent", "install-replay"], cwd=ROOT, check=True)
    subprocess.run([ROOT / ".venv-replay/bin/python", "-m", "tests.bench.bench_replay"], cwd=ROOT, check=True)


def measure():
    import torch

    from inferaudit.replay.engine import load
    from tests.replay import naive

    torch.set_num_threads(1)
    engine = load(MODEL, DRAFT, dtype="float32", device="cpu", need_drafter=True)
    model, draft = naive.network(MODEL), naive.network(DRAFT)
    tokens = engine.tokenize((ROOT / "README.md").read_text() * 4)[:TOKENS]

    started = time.perf_counter()
    chunks = list(engine.replay(tokens, k=K, stride=STRIDE, chunk=CHUNK, drafts=True, hiddens=False))
    between = time.perf_counter()
    greedy, drafts = naive.greedy(model, tokens), naive.drafts(draft, tokens, K, STRIDE)
    ours, theirs = len(tokens) / (between - started), len(tokens) / (time.perf_counter() - between)

    assert greedy == [pick for chunk in chunks for pick in chunk.greedy]
    assert drafts == {position: chain for chunk in chunks for position, chain in chunk.drafts.items()}
    print(f"{len(tokens)} tokens, K={K}, stride {STRIDE}, chunk {CHUNK}, {len(drafts)} equal rows; loading not counted")
    print(f"replay: {ours:.0f} tokens/s; naive: {theirs:.1f} tokens/s; {ours / theirs:.0f} times as fast")


if __name__ == "__main__":
    measure()
