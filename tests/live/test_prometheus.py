"""`diagnose --prometheus URL`, against a real Prometheus. Replies that it will not give on demand come from a mock."""

import json
import time
from datetime import UTC, datetime
from urllib.parse import parse_qs, urlsplit

import pytest

from inferaudit import diagnose_queues
from inferaudit.errors import InputError, RunFailed
from inferaudit.telemetry.metrics import prometheus as client
from tests.live.servers import Exporter, run_prometheus, vllm_metrics, wait_for

# More than one second's samples (11 scrapes of 12 series), which is the shortest query, and fewer than all.
MAX_SAMPLES, SCRAPES = 150, 14


def stamp(moment):
    return datetime.fromtimestamp(moment, UTC).isoformat()


@pytest.fixture(scope="module")
def prometheus(prometheus_program, tmp_path_factory):
    """It has scraped two engines, which have since stopped. One query may not load all of their samples.

    Prometheus waits five seconds before its first scrape, and has no setting to shorten that.
    """
    folder, limit = tmp_path_factory.mktemp("prometheus"), f"--query.max-samples={MAX_SAMPLES}"
    with (
        Exporter() as at_limit,
        Exporter() as full,
        run_prometheus(prometheus_program, folder, [at_limit.port, full.port], "100ms", limit) as server,
    ):
        full.routes["/metrics"] = lambda _: vllm_metrics(running=3, kv=0.97, model="large")
        wait_for(lambda: sum(count >= SCRAPES for count in server.samples("vllm:num_requests_waiting")) == 2)
        at_limit.routes = full.routes = {}
        at_limit.requests, full.requests = [], []
        wait_for(lambda: min(len(at_limit.requests), len(full.requests)) > 1)  # the last good scrape is stored
        yield server


def verdicts(report):
    return {engine.model: engine.verdict for engine in report.engines}


def test_each_engine_gets_its_verdict(prometheus, cli):
    ended = cli("diagnose", "--prometheus", prometheus.url, "--since", "1h", "--mns", 8, "--json")
    report = json.loads(ended.out)
    assert {engine["model"]: engine["verdict"] for engine in report["engines"]} == {"tiny": "mns", "large": "kv"}
    assert (ended.code, report["findings"]) == (0, [])


@pytest.mark.parametrize(("earlier", "piece_ms"), [(7 * 86_400, client.PIECE_MS), (1, 300)])
def test_every_stored_sample_counts_once_however_the_range_is_split(prometheus, monkeypatch, earlier, piece_ms):
    monkeypatch.setattr(client, "PIECE_MS", piece_ms)
    stored = prometheus.samples("vllm:num_requests_waiting")
    assert sum(stored) * len(vllm_metrics().splitlines()) > MAX_SAMPLES
    report = diagnose_queues(prometheus=prometheus.url, since=stamp(prometheus.started - earlier), mns=8)
    assert sorted(engine.observations for engine in report.engines) == sorted(stored)


def test_labels_and_times_select(prometheus):
    url, now = f"{prometheus.url}/graph", time.time()
    report = diagnose_queues(prometheus=url, since=stamp(now - 600), until=stamp(now), match={"model_name": "large"})
    assert verdicts(report) == {"large": "kv"}
    for nothing in ({"until": "1h"}, {"match": {"model_name": 'a"} or {b="\\'}}):
        with pytest.raises(InputError, match="has no metrics of vLLM or SGLang from"):
            diagnose_queues(prometheus=url, since="2h", **nothing)


def test_its_own_error_is_repeated(prometheus, monkeypatch):
    monkeypatch.setattr(client, "selector", lambda _: "{")
    with pytest.raises(InputError, match=r"HTTP 400, bad_data: .*parse error"):
        diagnose_queues(prometheus=prometheus.url, since="1h")


def test_it_is_not_taken_for_an_engine(prometheus):
    with pytest.raises(InputError, match="use --prometheus URL"):
        diagnose_queues(prometheus.url)


def matrix(age=0, **more):
    values = [[int(time.time()) - age - 15 * n, "8"] for n in range(20, 0, -1)]
    result = [{"metric": {"__name__": f"vllm:num_requests_{n}"}, "values": values} for n in ("running", "waiting")]
    return json.dumps({"status": "success", "data": {"resultType": "matrix", "result": result}, **more})


def test_warnings_are_reported_once_and_so_are_metrics_that_ended(exporter):
    reply = matrix(age=3600, warnings=["a store is down"], infos=["by the way"])
    exporter.routes["/prom/api/v1/query"] = lambda _: reply
    report = diagnose_queues(prometheus=f"{exporter.url}/prom/", since="1d", mns=8)
    assert report.finding_counts == {"metrics_ended": 1, "prometheus_info": 1, "prometheus_warning": 1}
    assert len(exporter.requests) >= 12 and report.engines[0].observations == 20
    assert "Prometheus says: a store is down" in [finding.message for finding in report.findings]


@pytest.mark.parametrize(
    ("reply", "error", "message"),
    [
        ((503, '{"status": "error", "errorType": "timeout", "error": "slow"}', {}), RunFailed, "timeout: slow"),
        ((422, '{"status": "error", "error": "too many samples"}', {}), RunFailed, "fewer engines with --match"),
        ((404, "", {}), InputError, "path prefix"),
        ("<html>Log in</html>", InputError, "did not answer as Prometheus does"),
        ('{"status": "success", "data": 3}', InputError, "did not answer with time series"),
        ('{"status": "success", "data": {"result": []}, "warnings": ["a store is down"]}', InputError, "store is down"),
    ],
)
def test_a_bad_reply_is_explained(exporter, reply, error, message):
    exporter.routes["/api/v1/query"] = lambda _: reply
    with pytest.raises(error, match=message):
        diagnose_queues(prometheus=exporter.url, since="1h")


def test_following_asks_again_and_outlives_an_outage(exporter):
    replies, seen = iter([matrix(), (502, "", {}), matrix()]), []
    exporter.routes["/api/v1/query"] = lambda _: next(replies)

    def follow(report):
        seen.append((report.engines[0].verdict, report.exit_code))
        return len(seen) == 3

    diagnose_queues(prometheus=exporter.url, since="1h", interval=0.05, mns=8, follow=follow)
    assert seen == [("mns", 0), ("unknown", 1), ("mns", 0)]


@pytest.mark.parametrize("form", ["%H:%M:%SZ", "%m-%d %H:%M:%SZ"])
def test_a_time_without_a_date_is_the_last_one_that_passed(exporter, form):
    exporter.routes["/api/v1/query"] = lambda _: matrix()
    start = int(time.time()) - 23 * 3600
    diagnose_queues(prometheus=exporter.url, since=datetime.fromtimestamp(start, UTC).strftime(form))
    first_end = float(parse_qs(urlsplit(exporter.requests[0].path).query)["time"][0])
    assert first_end == start + client.PIECE_MS / 1000
