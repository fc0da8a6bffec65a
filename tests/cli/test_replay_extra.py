import sys


def test_without_torch_replay_says_how_to_install_it(cli, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    (tmp_path / "book.txt").write_text("Some text. " * 20)
    ended = cli("replay", "any/model", "--corpus", tmp_path / "book.txt", "--dump", tmp_path / "out/book.jsonl")
    assert ended.code == 2
    assert "pip install 'inferaudit[replay]'" in ended.err
    assert not (tmp_path / "out").exists()
