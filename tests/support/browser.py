"""Headless Chromium, as the system has it."""

import contextlib
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.regions import PATIENCE_S


@contextlib.contextmanager
def chromium():
    if (path := shutil.which("chromium") or shutil.which("chromium-browser")) is None:
        pytest.skip("The dashboard's tests need Chromium on PATH.")
    expect.set_options(timeout=PATIENCE_S * 1000)
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=path) as browser:
        yield browser


@contextlib.contextmanager
def tab(browser, base_url, **options):
    """Leaving it fails if a script failed, or the page asked any other server for anything."""
    errors, urls = [], []
    with browser.new_context(base_url=base_url, **options) as context:
        page = context.new_page()
        page.set_default_timeout(PATIENCE_S * 1000)
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda request: urls.append(request.url))
        try:
            yield page
        finally:
            assert errors == [], errors
    assert urls
    assert [url for url in urls if not url.startswith(f"{base_url.rstrip('/')}/")] == []


def card(page, title):
    return page.locator(".card", has=page.get_by_role("heading", name=title))
