import gzip
import json
import random
import re
import threading
from concurrent.futures import CancelledError, ThreadPoolExecutor
from pathlib import Path

import botocore.session
import pyarrow as pa
import pytest

from inferaudit.errors import DamagedFile, InputError, RunFailed
from inferaudit.regime.audit import audit_regime
from inferaudit.runtime import cancel, storage
from inferaudit.runtime.execute.execution import Execution
from inferaudit.runtime.storage import overlap, s3_client
from inferaudit.runtime.storage.inputs import expand
from inferaudit.samples import sweep
from tests.compare import assert_same

NOISE = random.Random(0).randbytes(2**20)


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(storage.reading, "BLOCK_BYTES", 2**17)
    monkeypatch.setattr(overlap, "MAX_REQUESTS", 2)  # or the first read would fetch everything


@pytest.fixture
def requests(s3):
    """The names of the operations that reach the server."""
    names, events = [], s3_client.client().meta.events

    def note(event_name, **_):
        names.append(event_name.rpartition(".")[2])

    events.register("before-send.s3", note)
    yield names
    events.unregister("before-send.s3", note)


def unfinished_uploads(s3):
    return s3_client.client().list_multipart_uploads(Bucket=s3.url.removeprefix("s3://")).get("Uploads", [])


def test_a_folder_takes_one_listing_and_one_request_for_each_file(s3, requests):
    for name in "abc":
        s3.put(f"d/{name}", name.encode())
    s3.client().create_dir(f"{s3.url.removeprefix('s3://')}/d/empty")
    files = storage.list_files(f"{s3.url}/d")
    assert list(storage.read_many(files)) == [b"a", b"b", b"c"]
    storage.require_unchanged(files[0])
    assert requests == ["ListObjectsV2"] + ["GetObject"] * 3


def test_a_listing_of_several_pages_is_whole(s3, monkeypatch):
    urls = [s3.put(key, b"x") for key in ["d/a b+%41", "d/b", "d/c/é", "d/d", "d/e/f"]]
    list_page = storage.s3._list_page
    monkeypatch.setattr(storage.s3, "_list_page", lambda uri, **options: list_page(uri, MaxKeys=2, **options))
    assert [file.uri for file in storage.list_files(f"{s3.url}/d")] == urls
    assert storage.list_folders(f"{s3.url}/d") == ["c", "e"]


@pytest.mark.parametrize("content", [b"", b"ab", b"ABCDEF", b"abcdefg"])
def test_every_read_notices_a_replaced_object(s3, content):
    file = storage.find(s3.put("a", b"abcdef"))
    s3.put("a", content)
    for read in (lambda: storage.read(file, 3, 5), lambda: storage.head(file, 2), lambda: storage.sha256(file)):
        with pytest.raises(RunFailed, match="changed while"):
            read()
    assert list(storage.read_ranges([(file, 3, 5)], checked=False)) == [content[3:5]]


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


@pytest.mark.parametrize("failure", [ZeroDivisionError, KeyboardInterrupt])
def test_a_write_is_streamed_and_whole_or_absent(s3, requests, failure):
    def failing():
        # More than the writer may hold, so it has had to wait for a part, however the threads were scheduled.
        yield from [NOISE] * (overlap.MAX_BYTES // len(NOISE) + 1)
        assert "UploadPart" in requests and unfinished_uploads(s3) and not storage.stat(url)
        raise failure

    url = f"{s3.url}/out/report.gz"
    with pytest.raises(failure):
        storage.write(url, failing())
    assert storage.list_files(s3.url) == unfinished_uploads(s3) == []
    for chunks in ([], [b"a", b"b"], [NOISE] * 8, [b"a", NOISE * 17, pa.py_buffer(b"z")]):
        storage.write(url, chunks)
        assert storage.read_range(url, 0, 2**30) == b"".join(chunks)


@pytest.mark.parametrize("failure", [ZeroDivisionError, KeyboardInterrupt])
def test_an_abort_waits_for_the_parts_in_flight(s3, requests, monkeypatch, failure):
    client, started, returned = s3_client.client(), threading.Event(), threading.Event()
    upload_part = client.upload_part

    def slow_upload_part(**arguments):
        started.set()
        returned.wait(0.3)
        return upload_part(**arguments)

    def failing():
        yield NOISE * 17
        assert started.wait(60)
        raise failure

    monkeypatch.setattr(client, "upload_part", slow_upload_part)
    with pytest.raises(failure):
        storage.write(f"{s3.url}/a", failing())
    returned.set()
    assert requests[-2:] == ["UploadPart", "AbortMultipartUpload"]
    assert unfinished_uploads(s3) == []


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
    for operation in OPERATIONS:
        with pytest.raises(InputError, match=f"access refused.*{variable}") as raised:
            operation(url)
        assert not any(secret in str(raised.value) for secret in ("mistyped", s3.key, s3.secret))


def test_the_documented_permissions_are_enough_and_each_is_needed(s3, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/reference/execution.md").read_text()
    policy = re.search(r"```json\n(.*?)```", page, re.DOTALL)[1].replace("BUCKET", s3.url.removeprefix("s3://"))
    tokens = botocore.session.Session().create_client("sts", "us-east-1")  # MinIO's, by AWS_ENDPOINT_URL

    def fail_midway():
        yield NOISE * 17
        raise ZeroDivisionError

    def works_under(policy):
        keys = tokens.assume_role(RoleArn="arn:minio:iam:::role/any", RoleSessionName="test", Policy=policy)
        for name, field in [("ACCESS_KEY_ID", "AccessKeyId"), ("SECRET_ACCESS_KEY", "SecretAccessKey")]:
            monkeypatch.setenv(f"AWS_{name}", keys["Credentials"][field])
        monkeypatch.setenv("AWS_SESSION_TOKEN", keys["Credentials"]["SessionToken"])
        try:
            storage.write(f"{s3.url}/out/a", [NOISE] * 9)
            assert [storage.head(match.file, 3) for match in expand(f"{s3.url}/out")] == [NOISE[:3]]
            storage.delete(f"{s3.url}/out")
            with pytest.raises(ZeroDivisionError):
                storage.write(f"{s3.url}/out/a", fail_midway())
        except InputError as error:
            assert "access refused" in str(error)
            return False
        return "Uploads" not in owner.list_multipart_uploads(Bucket=s3.url.removeprefix("s3://"), Prefix="out/a")

    owner = s3_client.client()
    assert works_under(policy)
    for action in set(re.findall(r"s3:[A-Z]\w+", policy)):
        assert not works_under(policy.replace(f'"{action}"', '"s3:*Tagging"')), action


def test_variables_outrank_the_profile_as_in_aws_tools(s3, monkeypatch, tmp_path):
    url, endpoint = s3.put("a", b"x"), s3.environment["AWS_ENDPOINT_URL"]
    keys = f"aws_access_key_id = {s3.key}\naws_secret_access_key = {s3.secret}"
    (tmp_path / "config").write_text(f"[profile lab]\nregion = eu-west-1\nendpoint_url = {endpoint}\n{keys}\n")
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_REGION", "AWS_ENDPOINT_URL"):
        monkeypatch.setenv(name, "")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("AWS_PROFILE", "lab")
    assert s3_client.client().meta.endpoint_url == endpoint
    assert storage.read_range(url, 0, 1) == b"x"

    for name, value, expected in [
        ("AWS_DEFAULT_REGION", "eu-west-2", ("eu-west-2", endpoint)),
        ("AWS_REGION", "eu-west-3", ("eu-west-3", endpoint)),
        ("AWS_ENDPOINT_URL", "localhost:1", ("eu-west-3", "https://localhost:1")),
        ("AWS_ENDPOINT_URL_S3", "http://localhost:2", ("eu-west-3", "http://localhost:2")),
        ("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS", "true", ("eu-west-3", "https://s3.eu-west-3.amazonaws.com")),
    ]:
        monkeypatch.setenv(name, value)
        meta = s3_client.client().meta  # making a client sends nothing
        assert (meta.region_name, meta.endpoint_url) == expected

    monkeypatch.delenv("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS")
    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", endpoint)
    monkeypatch.setenv("AWS_PROFILE", "mistyped")
    with pytest.raises(InputError, match="mistyped"):
        storage.find(url)


def test_a_public_bucket_needs_no_keys(s3, monkeypatch):
    url, bucket = s3.put("a", b"x"), s3.url.removeprefix("s3://")
    rule = {"Effect": "Allow", "Principal": "*", "Action": "s3:GetObject", "Resource": f"arn:aws:s3:::{bucket}/*"}
    s3_client.client().put_bucket_policy(
        Bucket=bucket, Policy=json.dumps({"Version": "2012-10-17", "Statement": [rule]})
    )
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_PROFILE"):
        monkeypatch.setenv(name, "")
    assert storage.head(storage.find(url), 1) == b"x"


def test_workers_drop_variables_that_would_outrank_ours(s3, monkeypatch):
    monkeypatch.setenv("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", "/this-container")
    ours = {name: value for name, value in s3.environment.items() if name.startswith("AWS_")}
    assert s3_client.worker_variables() == ours | {"AWS_SESSION_TOKEN": None, "AWS_ENDPOINT_URL_S3": None}


@pytest.mark.parametrize("operation", OPERATIONS)
def test_a_missing_bucket_is_named(s3, operation):
    with pytest.raises(InputError, match="no such bucket"):
        operation("s3://absent/a")


@pytest.mark.parametrize(("path", "message"), [("ftp://b/a", "only local paths and s3://"), ("s3://", "no bucket")])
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
        with pytest.raises(RunFailed, match=r"ConnectionError|ConnectionClosed"):
            operation(url)


def test_a_sweep_on_s3_gives_the_local_report(s3, tmp_path):
    root = tmp_path / "sweep"
    sweep.main([str(root)])
    url = s3.upload(root, "sweep")
    local = audit_regime(root)
    assert local.decision != "STOP_DATA_INVALID"
    expected = json.loads(local.model_dump_json(exclude={"execution"}).replace(str(root), url))
    for _ in ("computed", "resumed"):
        remote = audit_regime(url, execution=Execution(work_dir=f"{s3.url}/checkpoints"))
        assert_same(json.loads(remote.model_dump_json(exclude={"execution"})), expected)
        assert storage.list_names(f"{s3.url}/checkpoints/shards")
