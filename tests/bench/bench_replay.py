"""Replay's tokens a second with and without verification: GPT-2 with DistilGPT-2, in float32 on one CPU thread."""

import subprocess
import time

from tests.bench.measure import HERE

ROOT = HERE.parents[1]
MODEL, DRAFT = "openai-community/gpt2", "distilbert/distilgpt2"
TOKENS, K, STRIDE, CHUNK, ROUNDS = 512, 4, 16, 512, 3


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

    modes = {"without verification": {}, "with verification": {"verify": True}}
    modes["at temperature 1"] = {"verify": True, "temperature": 1}
    seconds, results = {name: [] for name in modes}, {}
    for _ in range(ROUNDS):
        for name, options in modes.items():
            started = time.process_time()
            [results[name]] = engine.replay(
                tokens, k=K, stride=STRIDE, chunk=CHUNK, drafts=True, hiddens=False, **options
            )
            seconds[name].append(time.process_time() - started)
    started = time.process_time()
    greedy, drafts = naive.greedy(model, tokens), naive.drafts(draft, tokens, K, STRIDE)
    seconds["without cache, chunks or verification"] = [time.process_time() - started]

    assert all((result.greedy, result.drafts) == (greedy, drafts) for result in results.values())
    print(f"{len(tokens)} tokens, K={K}, stride {STRIDE}, chunk {CHUNK}, {len(drafts)} equal rows; loading not counted")
    plain = min(seconds["without verification"])
    for name, times in seconds.items():
        print(f"{name}: {len(tokens) / min(times):.1f} tokens/s ({plain / min(times):.0%})")
    assert min(seconds["with verification"]) <= 2 * plain, "verification more than halves the speed"


if __name__ == "__main__":
    measure()
