"""The table that the engine prints. People diff it against their logs, so every byte is fixed."""

from inferaudit.acceptance.report import AcceptanceReport


def engine_table(report: AcceptanceReport) -> str:
    lines = [f"{'ctx-bucket':>14} {'n':>7}" + "".join(f"  slot{slot}" for slot in range(report.k)) + "   chain"]
    for bucket in report.buckets:
        slots = "".join(f" {rate:6.3f}" for rate in bucket.slots)
        lines.append(f"{bucket.label:>14} {bucket.n:>7}{slots}   {bucket.chain:5.3f}")
    return "\n".join(lines)
