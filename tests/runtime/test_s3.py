import gzip
import json
import random
import threading
from concurrent.futures import CancelledError, ThreadPoolExecutor

import pytest

from inferaudit.errors import DamagedFile, InputError, RunFailed
from inferaudit.regime.audit import audit_regime
from inferaudit.runtime import cancel, storage
from inferaudit.runtime.execute.execution import Execution
from inferaudit.runtime.storage.inputs import expand
from inferaudit.samples import sweep
from tests.compare import assert_same

NOISE = random.Random(0).randbytes(2**20)


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(storage, "BLOCK_BYTES", 2**17)


def test_ranges_follow_an_object_that_is_replaced(s3):
    url = s3.put("a b+é#.txt", b"0123456789")
    assert [storage.read_range(url, *span) for span in [(2, 5), (8, 20), (3, 3), (30, 40)]] == [b"234", b"89", b"", b""]
    s3.put("a b+é#.txt", b"abcdefghijklmnop")
    assert storage.read_range(url, 8, 16) == b"ijklmnop"
    s3.put("a b+é#.txt", b"xyz")
    assert storage.find(url).size == 3
    assert [storage.read_range(url, *span) for span in [(1, 10), (8, 16)]] == [b"yz", b""]
    s3.client().delete_file(url.removeprefix("s3://"))
    with pytest.raises(InputError, match="no such object"):
        storage.read_range(url, 0, 2)


def test_gzip_whole_cut_and_replaced(s3, small_blocks):
    packed = gzip.compress(NOISE)
    file = storage.find(s3.put("a.gz", packed))
    assert b"".join(storage.content_blocks(file)) == NOISE
    assert storage.head(file, 5) == NOISE[:5]
    with pytest.raises(DamagedFile, match="cut or corrupt"):
        list(storage.content_blocks(storage.find(s3.put("cut.gz", packed[:-99]))))
    blocks = storage.content_blocks(file)
    next(blocks)
    s3.put("a.gz", gzip.compress(NOISE[::-1]))
    with pytest.raises(RunFailed, match="changed while"):
        list(blocks)


def test_listing_and_globs(s3):
    top, deep, deeper = (s3.put(key, b"x") for key in ["d/a.json", "d/e/b.json", "d/e/f/c.txt"])
    other = s3.put("d2/a.json", b"")
    folder = f"{s3.url}/d"
    assert storage.list_files(folder) == storage.list_files(folder + "/") == [*map(storage.find, [top, deep, deeper])]
    assert (storage.list_names(folder), storage.list_folders(folder)) == (["a.json"], ["e"])
    assert storage.list_files(f"{s3.url}/none") == []
    assert [*map(storage.is_folder, [s3.url, folder, top, folder + "x"])] == [True, True, False, False]
    assert [*map(storage.find, [s3.url, folder, folder + "x"])] == [None] * 3
    for pattern, expected in {"d/**/*.json": [top, deep], "d*/a.json": [top, other], "d/e": [deep, deeper]}.items():
        assert [match.file.path for match in expand(f"{s3.url}/{pattern}")] == expected
    assert len(expand([top, f"{s3.url}//d/./a.json"])) == 1
    with pytest.raises(InputError, match="no such file or folder"):
        expand(folder + "/none.json")


def test_a_write_is_whole_or_absent(s3):
    def failing():
        yield NOISE * 11
        raise ZeroDivisionError

    url = f"{s3.url}/out/report.gz"
    with pytest.raises(ZeroDivisionError):
        storage.write(url, failing())
    assert storage.list_files(s3.url) == []
    for chunks in ([], [b"a", b"b"], [NOISE] * 11):  # the last takes several parts
        storage.write(url, chunks)
        assert storage.read_range(url, 0, 2**30) == b"".join(chunks)


def test_a_rewrite_at_the_same_size_changes_the_version(s3):
    files = []
    for digit in range(5):
        storage.write(f"{s3.url}/a", [b"%d" % digit])
        files += storage.list_files(s3.url)
    assert len({file.version for file in files}) == 5
    assert [storage.unchanged(file) for file in files] == [False] * 4 + [True]


OPERATIONS = [storage.is_folder, storage.list_files, expand, lambda url: storage.write(url, [b"x"])]


@pytest.mark.parametrize("variable", ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"])
def test_a_wrong_key_is_refused_and_not_shown(s3, monkeypatch, variable):
    url = s3.put("a", b"x")
    monkeypatch.setenv(variable, "mistyped-credential")
    # This MinIO accepts a one-request upload under a wrong secret, so that case writes enough for several parts.
    writes = [lambda url: storage.write(url, [NOISE] * 11)] if "SECRET" in variable else OPERATIONS[-1:]
    for operation in OPERATIONS[:-1] + writes:
        with pytest.raises(InputError, match=f"access refused.*{variable}") as raised:
            operation(url)
        assert not any(secret in str(raised.value) for secret in ("mistyped", s3.key, s3.secret))


@pytest.mark.parametrize("operation", OPERATIONS)
def test_a_missing_bucket_is_named(s3, operation):
    with pytest.raises(InputError, match="no such bucket"):
        operation("s3://absent/a")


@pytest.mark.parametrize(("path", "message"), [("gs://b/a", "only local paths and s3://"), ("s3://", "no bucket")])
def test_other_urls_are_refused(path, message):
    with pytest.raises(InputError, match=message):
        storage.find(path)


def test_reads_and_writes_outlive_a_restart(s3, small_blocks):
    files = [storage.find(s3.put("a", NOISE)), storage.find(s3.put("a.gz", gzip.compress(NOISE)))]
    streams = [storage.content_blocks(file) for file in files]
    starts = [next(stream) for stream in streams]
    s3.stop()
    with ThreadPoolExecutor(3) as pool:
        rests = [pool.submit(b"".join, stream) for stream in streams]
        written = pool.submit(storage.write, f"{s3.url}/b", [b"late"])
        with pytest.raises(TimeoutError):
            rests[1].result(0.2)
        s3.start()
        assert [start + rest.result() for start, rest in zip(starts, rests, strict=True)] == [NOISE, NOISE]
        written.result()
    assert storage.read_range(f"{s3.url}/b", 0, 9) == b"late"


def test_a_server_that_stays_away_fails_the_run(s3, small_blocks, monkeypatch):
    url = s3.put("a.gz", gzip.compress(NOISE))
    failed, cancelled = (storage.content_blocks(storage.find(url)) for _ in range(2))
    next(failed), next(cancelled)
    s3.stop()

    stop = threading.Event()
    with ThreadPoolExecutor(1, initializer=cancel.watch, initargs=(stop,)) as pool:
        waiting = pool.submit(list, cancelled)
        with pytest.raises(TimeoutError):
            waiting.result(0.2)
        stop.set()
        assert isinstance(waiting.exception(), CancelledError)

    monkeypatch.setenv("INFERAUDIT_S3_RETRY_SECONDS", "0.1")
    for operation in [lambda _: list(failed), *OPERATIONS]:
        with pytest.raises(RunFailed, match="NETWORK_CONNECTION"):
            operation(url)


def test_a_sweep_on_s3_gives_the_local_report(s3, tmp_path):
    root = tmp_path / "sweep"
    sweep.main([str(root)])
    url = s3.upload(root, "sweep")
    local = audit_regime(root)
    assert local.decision != "STOP_DATA_INVALID"
    expected = json.loads(local.model_dump_json(exclude={"execution"}).replace(str(root), url))
    for _ in ("computed", "resumed"):
        remote = audit_regime(url, execution=Execution(work_dir=f"{s3.url}/work"))
        assert_same(json.loads(remote.model_dump_json(exclude={"execution"})), expected)
        assert storage.list_names(f"{s3.url}/work/shards")
