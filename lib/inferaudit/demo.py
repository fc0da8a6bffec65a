"""Every analysis on the bundled samples, as pages with an index."""

from __future__ import annotations

import shutil
from collections.abc import Iterator
from contextlib import chdir
from dataclasses import replace
from pathlib import Path

from pydantic import BaseModel

import inferaudit
from inferaudit.errors import InputError
from inferaudit.report.draw import page_of
from inferaudit.report.page import Page, Section, html_of
from inferaudit.runtime.storage import destinations
from inferaudit.samples.workspace import write_samples

_MARKER = ".inferaudit-demo"
_JOBS = "regime", "diagnose", "compare", "acceptance", "trials", "bank"
_VLLM = "Real vLLM 0.33.0 with a stand-in for the model: the scheduler's counts are real, the timings simulated."
_SIMULATED = "The sample is simulated."


def run_demo(folder: Path) -> Iterator[Page]:
    """Yields each page as it is written. It replaces the samples of an earlier demo, and no others."""
    destinations.claim_folder("--out", folder)
    for name in ("index.html", *(f"{job}.{kind}" for job in _JOBS for kind in ("json", "html"))):
        destinations.claim_file("--out", folder / name)
    samples = folder / "samples"
    if samples.exists() and not (samples / _MARKER).exists():
        raise InputError(f"{samples} is not from an earlier demo. Name another folder with --out.")
    shutil.rmtree(samples, ignore_errors=True)
    samples.mkdir(parents=True)
    (samples / _MARKER).touch()
    write_samples(samples)
    with chdir(samples):  # so that the pages name the paths that their commands do
        results = list(_analyses())
    sections = []
    for command, origin, report in results:
        page = replace(page_of(report), banner=origin)
        (folder / f"{page.command}.json").write_text(report.model_dump_json(indent=2), encoding="utf-8")
        (folder / f"{page.command}.html").write_text(html_of(page), encoding="utf-8")
        sections.append(Section(page.command, [page.answer, origin], commands=[command], link=f"{page.command}.html"))
        yield page
    advice = ["Each heading opens a page. To try a command yourself, run it in the samples folder beside this file."]
    index = Page(
        "demo", "bundled samples", "act", "Six questions about LLM experiments, answered.", advice, sections=sections
    )
    (folder / "index.html").write_text(html_of(index), encoding="utf-8")


def _analyses() -> Iterator[tuple[str, str, BaseModel]]:
    yield "inferaudit regime --run-root sweep", _VLLM, inferaudit.audit_regime("sweep")
    yield "inferaudit diagnose server.log", _VLLM, inferaudit.diagnose_queues("server.log")
    inferaudit.ingest_files("sweep", "store")
    yield (
        "inferaudit ingest sweep --store store && inferaudit compare --store store --slo ttft=500",
        _VLLM,
        inferaudit.compare_runs("store", slo={"ttft": 500}),
    )
    yield (
        "inferaudit acceptance dumps/quantised.jsonl --baseline dumps/bf16.jsonl --draft-cost 0.1",
        _SIMULATED,
        inferaudit.measure_acceptance("dumps/quantised.jsonl", baseline="dumps/bf16.jsonl", draft_cost=0.1),
    )
    yield (
        "inferaudit trials attempts --baseline A1",
        _SIMULATED,
        inferaudit.rank_trials("attempts", baseline="A1").report,
    )
    yield "inferaudit bank --cache-dir cache", _SIMULATED, inferaudit.verify_bank(cache_dir="cache")
