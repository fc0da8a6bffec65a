"""Draws a View as one HTML page, which holds its styles, its scripts and the charting library."""

from __future__ import annotations

import base64
import hashlib
import re
import resource
from functools import cache
from pathlib import Path

from jinja2 import Environment, StrictUndefined, Template
from markupsafe import Markup

from inferaudit import __version__
from inferaudit.base_report import Made
from inferaudit.report import vega_lite
from inferaudit.report.damage import at_top, by_code
from inferaudit.text import printable, shortened
from inferaudit.view import BASIS_TITLE, View

MAX_TEXT, _CODES_IN_ANSWER = 1000, 5
# vl-convert starts a JavaScript engine, which reserves this much address space or aborts the process.
_BUNDLER_ADDRESS_BYTES = 80 * 2**30
_NO_ROOM = "This plot was left out because of ulimit -v. To get it, run inferaudit report without that limit."


def html_of(
    command: str, view: View, banner: str | None = None, made: Made | None = None, index: str | None = None
) -> str:
    """`index` is the page to link back to."""
    address_limit = resource.getrlimit(resource.RLIMIT_AS)[0]
    return _template().render(
        command=command,
        view=view,
        sections=[section for section in view.sections if any(section.blocks)],
        damage=at_top(view),
        findings=by_code(view),
        banner=banner,
        made=made,
        index=index,
        why_no_charts=_NO_ROOM if 0 <= address_limit < _BUNDLER_ADDRESS_BYTES else None,
    )


@cache
def _template() -> Template:
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.globals |= {
        "version": __version__,
        "basis_title": BASIS_TITLE,
        "most_damage": _CODES_IN_ANSWER,
        "style": _beside("page.css"),
        "script": _beside("page.js"),
        "vega": _vega,
    }
    environment.filters |= {
        "text": lambda value: "-" if value is None else shortened(printable(str(value)), MAX_TEXT),
        "prose": _prose,
        "breakable": _breakable,
        "kind": lambda block: type(block).__name__,
        "specs": vega_lite.specs_of,
        "legend": vega_lite.legend_of,
        "sha256": _script_source,
    }
    return environment.from_string(_beside("page.html"))


def _breakable(name: str) -> Markup:
    """Let a long name wrap after its separators, and never within a number."""
    return Markup("<wbr>").join(re.split(r"(?<=[_/=])(?=\S)", name))


def _prose(text: str) -> Markup:
    """Keep each flag on one line."""
    parts = re.split(r"((?<!\S)--[a-z-]{1,32})", text)
    flag = Markup('<span class="flag">%s</span>')
    return Markup().join(flag % part if n % 2 else part for n, part in enumerate(parts))


def _beside(name: str) -> str:
    return Path(__file__).with_name(name).read_text(encoding="utf-8")


@cache
def _vega() -> str:
    import vl_convert

    return str(vl_convert.javascript_bundle())  # type: ignore[call-arg]  # its stub lacks the default


def _script_source(script: str) -> str:
    """For the page's security policy, which lets only these very scripts run."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}'"
