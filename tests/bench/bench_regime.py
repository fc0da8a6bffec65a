import json
import shutil
import sys

from inferaudit.samples import sweep
from tests.bench.measure import HERE, OURS, against, generated, in_turn, megabytes_in


def padded(folder, factor):
    """A short sweep whose streams go on long after the last window."""
    sweep.main([str(folder)])
    for path in folder.glob("sessions/*/opprof/*.jsonl"):
        *lines, footer = path.read_text().splitlines()
        step, total = json.loads(lines[-1]), len(lines) * factor
        with path.open("w") as stream:
            stream.writelines(line + "\n" for line in lines)
            for index in range(len(lines), total):
                now = step["submit_mono_ns"] + 10**10
                later = step | {"step_index": index, "submit_mono_ns": now, "complete_mono_ns": now}
                stream.write(json.dumps(later, separators=(",", ":")) + "\n")
            stream.write(json.dumps(json.loads(footer) | {"written_records": total}) + "\n")
        sidecar = path.with_name(f"{path.name}.footer.json")
        sidecar.write_text(json.dumps(json.loads(sidecar.read_text()) | {"written_records": total}))


def run():
    root = generated("sweep", lambda folder: sweep.main([str(folder), "--duration", "1800"]))
    audit = [*OURS, "regime", "--run-root", root]
    against(f"regime, {megabytes_in(root):.0f} MB", audit, [sys.executable, HERE / "peer_regime.py", root])

    shutil.rmtree(work := root.with_name("sweep-work"), ignore_errors=True)
    (again,) = in_turn([*audit, "--work-dir", work, "--min-margin", "0.2"])
    print(f"regime again with --work-dir: {again}")

    for factor in (20, 60):
        root = generated(f"sweep-padded-{factor}", lambda folder, factor=factor: padded(folder, factor))
        (cost,) = in_turn([*OURS, "regime", "--run-root", root])
        print(f"regime, the same windows in {megabytes_in(root):.0f} MB of steps: {cost}")
