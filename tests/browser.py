"""The system's Chromium, for the tests of pages."""

import contextlib
import shutil

import pytest

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-gpu"]


@contextlib.contextmanager
def chromium():
    path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if path is None:
        pytest.skip("Chromium is not on the PATH")
    from playwright.sync_api import sync_playwright

    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=path, args=QUIET) as browser,
    ):
        yield browser


def assert_sound(browser, path):
    """It is small, asks for nothing, has no script, fits a phone and prints. Returns its visible text."""
    assert path.stat().st_size < 1e6
    with browser.new_page(viewport={"width": 400, "height": 800}) as page:
        requests, complaints = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))  # such as a blocked request
        page.goto(path.as_uri())
        assert (requests, complaints) == ([path.as_uri()], [])
        assert page.locator("script, img, iframe, object").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") <= 400
        assert page.pdf().startswith(b"%PDF")
        return page.inner_text("body")
