import pytest

from inferaudit import InputError
from inferaudit.runtime.storage.inputs import expand


@pytest.fixture(autouse=True)
def tree(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "d/e").mkdir(parents=True)
    for name in ("a.jsonl", "b[1].jsonl", "d/c.jsonl", "d/e/f.jsonl", "d/e/g.txt"):
        (tmp_path / name).touch()


@pytest.mark.parametrize(
    ("paths", "found"),
    [
        ("*.jsonl", ["a.jsonl", "b[1].jsonl"]),
        ("b[1].jsonl", ["b[1].jsonl"]),
        ("d/**/*.jsonl", ["d/c.jsonl", "d/e/f.jsonl"]),
        ("d/*", ["d/c.jsonl", "d/e/f.jsonl", "d/e/g.txt"]),
        ("*/*/*.txt", ["d/e/g.txt"]),
        (["d/e", "d/../d/e/*.txt"], ["d/e/f.jsonl", "d/e/g.txt"]),
    ],
)
def test_files_folders_and_globs(paths, found):
    assert [match.file.path for match in expand(paths)] == found


@pytest.mark.parametrize("path", ["missing", "*.csv", "missing/*.jsonl"])
def test_a_path_that_matches_nothing_is_refused(path):
    with pytest.raises(InputError, match="no "):
        expand(["a.jsonl", path])
