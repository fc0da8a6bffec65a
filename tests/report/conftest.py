import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

from inferaudit.cli.demo_pages import run_demo
from tests.report.browsing import wait_for_charts


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    list(run_demo(folder := tmp_path_factory.mktemp("demo")))
    return folder


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium")):
        (pytest.fail if os.environ.get("INFERAUDIT_REQUIRE_SERVICES") else pytest.skip)("chromium is not installed")
    with sync_playwright() as driver:
        quiet = [
            "--disable-background-networking",
            "--disable-component-update",
            "--host-resolver-rules=MAP * ~NOTFOUND",
        ]
        yield (chromium := driver.chromium.launch(executable_path=program, args=quiet))
        chromium.close()


@pytest.fixture
def visit(browser):
    """Opens a file and waits for its charts, and fails the test on a console message or a request for anything else."""
    tab, problems = browser.new_page(permissions=["clipboard-read", "clipboard-write"]), []
    tab.on("console", lambda message: problems.append(message.text))
    tab.on("pageerror", lambda error: problems.append(str(error)))
    tab.on("request", lambda request: request.is_navigation_request() or problems.append(request.url))

    def open_page(path):
        tab.goto(path.as_uri())
        wait_for_charts(tab)
        return tab

    yield open_page
    tab.close()
    assert problems == []
