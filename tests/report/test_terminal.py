import pytest

from inferaudit.findings import Finding
from inferaudit.report.terminal import show
from inferaudit.view import Command, Section, Table, View


def findings(code, files, severity="warning"):
    return [
        Finding(code=code, severity=severity, message="is cut", path=f"runs/{n}.json", line=3) for n in range(files)
    ]


@pytest.mark.parametrize("columns", [40, 80, 200])
@pytest.mark.parametrize("words", [3, 30, 3000])
@pytest.mark.parametrize("is_terminal", ["0", "1"])
def test_any_answer_fits_one_screen(capsys, monkeypatch, columns, words, is_terminal):
    monkeypatch.setenv("COLUMNS", str(columns))
    monkeypatch.setenv("TTY_COMPATIBLE", is_terminal)
    text, found = "word " * words, [one for n in range(30) for one in findings(f"code_{n}", 5)]
    table = Table(["Name", "req/s"], [[text[:200], n] for n in range(500)])
    steps = [text, Command("--flag 1"), *[text] * 5]
    show(View("runs", text, [text] * 50, [Section("Rest", [table])], next_step=steps, table=table, findings=found))
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) <= 40 and any("runs/0.json:3" in line for line in lines)
    assert columns < 80 or "  --flag 1" in lines


def test_damage_is_at_the_top_with_its_files(capsys):
    found = [*findings("minor", 1), *findings("gap", 2), *findings("cut", 9, "error")]
    show(View("runs", "The answer.", findings=found, first_codes=["gap"]))
    assert capsys.readouterr().out.splitlines()[1:4] == [
        "  runs/0.json:3: error: is cut [cut] Also in 1.json:3, 2.json:3, 3.json:3 and 5 more files.",
        "  runs/0.json:3: warning: is cut [gap] Also in 1.json:3.",
        "  runs/0.json:3: warning: is cut [minor]",
    ]


def test_verbose_has_the_rest(capsys):
    view = View("runs", "The answer.", sections=[Section("Rest", [Table(["n"], [[f"row{n}"] for n in range(99)])])])
    show(view)
    assert "row0" not in capsys.readouterr().out
    show(view, verbose=True)
    assert "row98" in capsys.readouterr().out


def test_a_table_can_drop_its_empty_columns():
    table = Table(("Name", "Cost", "Count", "Why"), [("a", None, 0, None), ("b", None, 0, "slow")], (0, 3))
    filled = table.without_empty_columns()
    assert (filled.headers, filled.text_columns) == (["Name", "Count", "Why"], [0, 2])
    assert filled.rows == [["a", 0, None], ["b", 0, "slow"]]
