"""On S3 a request takes tens of milliseconds, so the driver must not make one for each file in turn."""

import threading

import numpy as np
import pytest

from inferaudit import ingest_files
from inferaudit.runtime.storage import s3 as objects
from tests.bench import bench_files
from tests.bench.bench_aiperf import small_exports
from tests.bench.bench_bank import unit_rows
from tests.bench.bench_results import small_results
from tests.bench.bench_s3 import upload


def cache_folders(folder, count):
    for n in range(count):
        (own := folder / f"bank{n}").mkdir()
        np.save(own / "features.f16.npy", unit_rows(16, 256, seed=n))
        np.ones(16, "<i4").tofile(own / "lengths.i32")
        (own / "manifest.json").write_text("{}")


def trials_as_json(folder, count):
    bench_files.trials(folder, count)
    for path in list(folder.iterdir()):
        path.rename(path.with_suffix(".json"))


def commits(folder, count):
    (exports := folder / "exports").mkdir()
    small_exports(exports, count)
    for export in exports.iterdir():
        ingest_files([export], folder / "store")


JOBS = {
    "inspect": (small_results, "inspect {0}"),
    "diagnose": (bench_files.diagnose, "diagnose {0} --mns 8"),
    "results": (small_results, "compare {0}"),
    "exports": (small_exports, "ingest {0} --store {0}-store"),
    "glob of exports": (small_exports, "compare {0}/*/profile_export.jsonl"),
    "commits": (commits, "compare {0}/store --slo ttft=500"),
    "commits, to add to": (commits, "ingest {0}/exports --store {0}/store"),
    "dumps": (bench_files.acceptance, "acceptance {0}"),
    "trials": (trials_as_json, "trials {0}"),
    "shards": (bench_files.bank, "bank {0}"),
    "banks": (cache_folders, "bank {0}"),
}


@pytest.mark.parametrize("job", JOBS)
def test_more_files_cost_the_driver_no_more_requests(job, cli, s3, tmp_path, monkeypatch):
    (write, command), retried, threads = JOBS[job], objects.retried, []

    def noted(uri, request):
        threads.append(threading.current_thread())
        return retried(uri, request)

    def requests_for(count):
        (folder := tmp_path / str(count)).mkdir()
        write(folder, count)
        url = upload(folder, f"{s3.url}/{count}")
        threads.clear()
        ended = cli(*command.format(url).split())
        assert ended.code == 0, ended.err
        return threads.count(threading.main_thread())

    monkeypatch.setattr(objects, "retried", noted)
    fewer = 17 if job == "dumps" else 3  # the kind of input is told from a sample of that many
    assert 0 < requests_for(fewer) == requests_for(fewer + 3)
