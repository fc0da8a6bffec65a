"""Files give the same runs as a store that they were ingested into."""

import gzip
import json
import shutil
from datetime import UTC, datetime
from pathlib import Path

import pytest

from inferaudit.errors import InputError
from inferaudit.ingest.audit import ingest_files
from inferaudit.results.labels import labels_from
from inferaudit.results.latencies import statistic_name
from inferaudit.results.slo import Slo
from inferaudit.results.tables.columns import columns_from
from inferaudit.runs.load import load_runs, require_runs
from inferaudit.runs.options import Options
from inferaudit.runtime.execute.runner import start
from inferaudit.runtime.scope import entry_point

SUMMARY = {"model_id": "m", "tokenizer_id": "m", "num_prompts": 4, "completed": 4, "date": "20260301-120000"}
DETAILS = {
    "input_lens": [9] * 4,
    "output_lens": [3, 3, 3, 1],
    "ttfts": [0.1, 0.2, 0.3, 0.4],
    "itls": [[0.01, 0.01], [0.02, 0.02], [0.03, 0.05], []],
    "errors": [""] * 4,
}


def save(path, duration=10.0, **fields):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(SUMMARY | {"duration": duration} | fields))
    return path


@entry_point
def load(paths, slo=None, columns=None, execution=None, **labels):
    with start(execution) as runner:
        return load_runs(runner, paths, Options(columns_from(columns), labels=labels_from(**labels), slo=slo))


def facts(loaded):
    runs = [
        (
            run.run_id,
            run.settings,
            run.sources,
            run.summary.model_dump(exclude={"parameters"}),
            run.good,
            run.judged,
            run.date,
            {name: round(ms, 6) for name, ms in run.figures.items()},
            sorted(f.code for f in run.findings),
        )
        for run in loaded.runs
    ]
    return runs, [(gap.code, gap.path, gap.name) for gap in loaded.gaps]


@pytest.fixture
def both(tmp_path):
    """Loads the files, and checks that a store of them gives the same."""

    def load_both(paths, slo=None, **options):
        began = datetime.now(UTC).replace(microsecond=0)
        ingest_files(paths, store := tmp_path / "store", **options)
        stored, direct = load(store, slo), load(paths, slo, **options)
        assert facts(direct) == facts(stored)
        assert all(began <= one.ingested <= datetime.now(UTC) for one in (*stored.runs, *stored.gaps))
        assert not any(one.ingested for one in (*direct.runs, *direct.gaps))
        shutil.rmtree(store)
        return direct

    return load_both


@pytest.mark.parametrize(
    ("measurement", "name"),
    [
        ("vllm.inter_token_latency.p99.9_ms", "itl_p99.9_ms"),
        ("sglang.median_e2e_latency_ms", "e2e_p50_ms"),
        ("table.e2el.std_ms", "e2e_std_ms"),
        ("inference_perf.request_latency.mean_ms", "e2e_mean_ms"),
        ("aiperf.itl.p99_ms", "itl_p99_ms"),
        ("guidellm.inter_token_latency.mean_ms", "tpot_mean_ms"),
        ("guidellm.time_per_output_token.mean_ms", None),
        ("inference_perf.normalized_time_per_output_token.mean_ms", None),
        ("vllm.e2el_including_client_queue.p99_ms", None),
    ],
)
def test_each_clients_statistics_get_the_same_names(measurement, name):
    assert statistic_name(measurement) == name


def test_saved_statistics_and_the_date_are_kept(both, tmp_path):
    stats = {"mean_ttft_ms": 50, "median_ttft_ms": 0, "std_ttft_ms": 0, "p99_itl_ms": 9, "p99.9_e2el_ms": 900}
    (run,) = both(save(tmp_path / "a.json", **stats)).runs
    assert run.figures == {
        "request_throughput": 0.4,
        "ttft_mean_ms": 50,
        "ttft_std_ms": 0,
        "itl_p99_ms": 9,
        "e2e_p99.9_ms": 900,
    }
    assert run.date == datetime(2026, 3, 1, 12, tzinfo=UTC)


def test_requests_give_the_statistics_that_the_summary_lacks(both, tmp_path):
    slo = Slo(statistics={"ttft_p90_ms": 1, "itl_p90_ms": 1})
    (run,) = both(save(tmp_path / "a.json", mean_tpot_ms=23, **DETAILS), slo).runs
    expected = {"ttft_mean_ms": 250, "ttft_std_ms": 111.803, "ttft_p90_ms": 370, "e2e_mean_ms": 285, "tpot_mean_ms": 23}
    assert {name: run.figures.get(name) for name in expected} == pytest.approx(expected, abs=1e-3)
    assert run.figures.get("itl_p90_ms") is None  # a percentile of gaps cannot be had from each request's mean gap


@pytest.mark.parametrize(("limits", "good"), [({"ttft_ms": 300}, 3), ({"ttft_ms": 300, "tpot_ms": 10}, 1)])
def test_requests_are_judged(both, tmp_path, limits, good):
    save(tmp_path / "in/a.json", **DETAILS)
    save(tmp_path / "in/b.json", request_goodput=0.1)
    detailed, summary = both(tmp_path / "in", Slo(**limits)).runs
    assert (detailed.good, detailed.judged, detailed.figures["goodput"]) == (good, 4, good / 10)
    assert [finding.code for finding in detailed.findings] == ["few_requests"]
    assert (summary.good, summary.figures.get("goodput"), summary.has_finding("goodput_unknown")) == (None, None, True)


def test_a_finding_belongs_to_its_own_run(both, tmp_path):
    (path := tmp_path / "a.json").write_text(json.dumps([SUMMARY | {"duration": 9, "completed": n} for n in (4, 2)]))
    loaded = both(path)
    assert [run.has_finding("high_failure_rate") for run in loaded.runs] == [False, True]
    assert loaded.findings.listed() == []


def test_lost_runs_are_gaps_and_other_files_are_skipped(both, tmp_path):
    sweep = tmp_path / "sweep/c1"
    save(sweep / "run=0.json", run_number=0)
    save(sweep / "run=2.json", 11, run_number=2)
    save(sweep / "run=3.json", run_number=3, request_throughput=99)
    (sweep / "run=4.json").write_text(json.dumps(SUMMARY)[:-9])
    (sweep / "run=5.json").write_text("{}")
    for number in (2, 6):
        (sweep / f"run={number}.failure.json").write_text('{"error": "out of memory"}')
    (sweep / "notes.md").write_text("notes")
    loaded = both(sweep.parent)
    assert len(loaded.runs) == 2
    assert [gap.code for gap in loaded.gaps] == ["missing_run", *["rejected_file"] * 3, "sweep_failure"]
    assert list(loaded.skipped) == [str(sweep / "notes.md")]
    assert both([sweep / "run=0.json", sweep / "run=2.json"]).gaps == []


@pytest.mark.parametrize("content", [b"", b'{"date": "2026', b"\x1f\x8b broken"])
def test_a_damaged_file_beside_results_is_a_gap(both, tmp_path, content):
    save(tmp_path / "in/a.json")
    (tmp_path / ("in/b.json.gz" if content.startswith(b"\x1f") else "in/b.json")).write_bytes(content)
    loaded = both(tmp_path / "in")
    assert (len(loaded.runs), [gap.code for gap in loaded.gaps]) == (1, ["rejected_file"])


def test_a_copy_counts_once(tmp_path):
    text = json.dumps(json.loads(save(tmp_path / "a.json").read_text()), indent=2)
    (tmp_path / "a copy.json.gz").write_bytes(gzip.compress(text.encode()))
    save(tmp_path / ".ipynb_checkpoints/a.json", 11)
    loaded = load(tmp_path)
    assert [run.path for run in loaded.runs] == [str(tmp_path / "a.json")]
    assert loaded.findings.counts() == {"duplicate_run": 1}


def test_equal_rows_of_a_table_are_repeats_but_a_copied_table_is_not(both, tmp_path):
    (folder := tmp_path / "in").mkdir()
    for name in ("t.csv", "t-copy.csv"):
        (folder / name).write_text("seqs,tps,itl\n8,100,20\n8,100,20\n")
    loaded = both(folder, columns={"mns": "seqs", "output_throughput": "tps", "itl_p99_ms": "itl"})
    assert [(run.path, run.figures["itl_p99_ms"]) for run in loaded.runs] == [(str(folder / "t.csv"), 20)] * 2


def test_labels_and_paths_become_settings(both, tmp_path):
    save(tmp_path / "mns99/in/tp2-mbbt512.json")
    (run,) = both(tmp_path / "mns99/in", label={"name": "x"}, label_from=r"tp(?P<tp>\d)-").runs
    assert (run.settings["name"], run.settings["parameters.name"]) == (None, "x")
    assert {2, 512} <= set(run.settings.values())
    assert 99 not in run.settings.values()


@pytest.mark.parametrize(
    ("folders", "names"),
    [
        (["before", "after/"], ["before", "after"]),
        (["a/out", "b/out", "c"], ["a/out", "b/out", "c"]),
        (["a", "a/new"], ["a", "new"]),
        (["a", "a/"], [None]),
    ],
)
def test_several_folders_name_their_runs(tmp_path, monkeypatch, folders, names):
    for index, folder in enumerate(folders):
        save(tmp_path / folder / "r.json", 10 + index)
    monkeypatch.chdir(tmp_path)
    assert [run.settings["name"] for run in sorted(load(folders).runs, key=lambda r: r.summary.duration_s)] == names


def test_a_gap_has_its_folders_name(tmp_path):
    save(tmp_path / "before/r.json")
    save(tmp_path / "after/r.json", request_throughput=99)
    assert [gap.name for gap in load([tmp_path / "before", tmp_path / "after"]).gaps] == ["after"]


def test_without_a_run_the_error_says_why(tmp_path):
    with pytest.raises(InputError, match="contradicts itself"):
        require_runs(load(save(tmp_path / "a.json", request_throughput=99)))
    (table := tmp_path / "t.csv").write_text("max_num_seqs,tok_s\n8,100\n")
    with pytest.raises(InputError, match="--column"):
        load(table)


def test_folders_in_s3_are_named_too(s3, tmp_path):
    save(tmp_path / "before/r.json", **DETAILS)
    save(tmp_path / "after/r.json", 11, **DETAILS)
    root = s3.upload(tmp_path, "in")
    runs = load([f"{root}/before", f"{root}/after/"], Slo(ttft_ms=200)).runs
    assert {run.settings["name"]: run.good for run in runs} == {"after": 2, "before": 2}


def test_a_store_of_the_first_release_gives_its_statistics(tmp_path):
    shutil.unpack_archive(Path(__file__).parents[1] / "released/db05028.tar.xz", tmp_path, filter="data")
    runs = load(tmp_path / "store").runs
    assert runs
    for run in runs:
        assert {"ttft_mean_ms", "e2e_mean_ms", "e2e_std_ms"} <= run.figures.keys()
        assert (run.date, run.ingested.tzinfo) == (None, UTC)
