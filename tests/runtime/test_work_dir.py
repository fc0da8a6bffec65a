"""Showing and clearing a work directory."""

import re

from inferaudit.samples import sweep


def test_a_run_says_what_it_reused_and_the_command_clears_only_checkpoints(cli, tmp_path):
    sweep.main([str(root := tmp_path / "sweep"), "--duration", "2"])
    audit = "regime", "--run-root", root, "--work-dir", (work := tmp_path / "work")
    shards = re.search(r"Reused 0 of (\d+) shards", cli(*audit).err)[1]
    assert f"Reused {shards} of {shards} shards" in cli(*audit).err

    (stale := work / "shards" / ("a" * 40)).write_bytes(bytes(2_000_000))
    (notes := work / "shards/notes.txt").write_text("mine")
    shown = cli("work-dir", work).out
    assert f"this version: {shards} shards" in shown and "1 file, 2.0 MB" in shown
    assert (cli("work-dir", work, "--clear-stale").code, stale.exists()) == (0, False)
    assert f"Reused {shards} of" in cli(*audit).err
    assert (cli("work-dir", work, "--clear").code, list(notes.parent.iterdir())) == (0, [notes])
    assert cli("work-dir", tmp_path / "absent").code == 2
