"""Reads the examples of the README and docs/, and runs them. `python -m tests.manual` refreshes the shown outputs.

A page is followed from top to bottom, in a folder of the demo's samples:

- A `sh` block's inferaudit commands are run. Those that need a server, a bucket or a model are only parsed, as are
  the commands of indented blocks.
- A `text` block shows the first lines that the command before it printed. A line `...` may follow, and the first lines
  of its next step. A refresh keeps the number of lines.
- A `python` block is run.
- A block with `title=NAME` is saved as that file.
"""

import io
import re
import shlex
import tempfile
from contextlib import chdir, redirect_stderr, redirect_stdout
from pathlib import Path

from inferaudit.cli.app import main
from inferaudit.samples.workspace import write_samples

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
FENCED = re.compile(r"^```(?P<kind>\w*)(?: title=(?P<file>\S+))?\n(?P<body>.*?)^```", re.MULTILINE | re.DOTALL)


def commands(text):
    """The arguments of each line that calls inferaudit, directly or as a script in jobs/."""
    for line in text.replace("\\\n", " ").splitlines():
        if call := re.match(r"\s*(?:\S*/)?inferaudit (.*)", line):
            yield shlex.split(call[1], comments=True)
        elif job := re.search(r"python jobs/(\w+)\.py (.*)", line):
            yield [job[1].removesuffix("_files"), *shlex.split(job[2], comments=True)]


def is_runnable(command):
    return command[0] not in ("replay", "--install-completion") and not any("://" in word for word in command)


def run(command):
    """Return the lines that a command prints. It must exit 0, or 1 on the sample that is damaged on purpose."""
    out, err, code = io.TextIOWrapper(io.BytesIO(), encoding="utf-8"), io.StringIO(), 0
    with redirect_stdout(out), redirect_stderr(err):
        try:
            main(command)
        except SystemExit as ended:
            code = ended.code or 0
    out.seek(0)
    printed, damaged = out.read(), command[0] == "bank" and "cache" in command
    assert code == (1 if damaged else 0), f"{shlex.join(command)}\n{printed}{err.getvalue()}"
    assert "Traceback" not in err.getvalue()
    return [line.rstrip() for line in printed.splitlines()]


def excerpt(printed, shown):
    start, gap, ending = shown.partition("\n...\n")
    lines = printed[: len(start.splitlines())]
    if gap:
        lines += ["...", *printed[printed.index("Next step") :][: len(ending.splitlines())]]
    return lines


def save_records(text):
    for block in FENCED.finditer(text):
        if block["file"]:
            (path := Path(block["file"])).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(block["body"])


def follow(text):
    """Do what a page says in the working directory, and return the page with today's outputs."""
    printed = None

    def step(block):
        nonlocal printed
        if block["kind"] == "sh":
            for command in commands(block["body"]):
                printed = run(command) if is_runnable(command) else None
        elif block["kind"] == "python":
            with redirect_stdout(io.StringIO()):
                exec(block["body"], {})
        elif block["kind"] == "text" and printed is not None:
            shown, printed = excerpt(printed, block["body"]), None
            return "\n".join(["```text", *shown, "```"])
        return block[0]

    save_records(text)
    return FENCED.sub(step, text)


if __name__ == "__main__":
    for page in PAGES:
        if FENCED.search(text := page.read_text()):
            with tempfile.TemporaryDirectory() as folder, chdir(folder):
                write_samples(Path(folder))
                page.write_text(follow(text))
