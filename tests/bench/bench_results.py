import json

from tests.bench.measure import Row, empty_store, generated, in_turn, ingest

COUNT = 10_000


def small_results(folder, count=COUNT):
    stats = {f"{stat}_{name}_ms": 25.0 for stat in ("mean", "median", "std", "p99") for name in ("ttft", "tpot", "itl")}
    for index in range(count):
        totals = {"duration": 60.0 + index, "completed": 100, "total_input_tokens": 9000, "total_output_tokens": 800}
        setup = {"model_id": "m", "tokenizer_id": "m", "num_prompts": 100, "max_concurrency": index % 50 + 1}
        rates = {"request_throughput": 1.5, "output_throughput": 12.0, "total_token_throughput": 150.0}
        (folder / f"result-{index}.json").write_text(json.dumps(setup | totals | rates | stats))


def run():
    folder = generated("results", small_results)
    yield Row("`ingest`", f"{COUNT:,} vLLM results", *in_turn(ingest(folder), before=empty_store))
