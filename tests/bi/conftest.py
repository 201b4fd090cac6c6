"""Reaches the Weir and the Superset that scripts/bi started, the latter through Chromium."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

import psycopg
import pytest
from playwright.sync_api import Page, Request, sync_playwright

OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@pytest.fixture(scope="session")
def weir() -> Iterator[psycopg.Connection]:
    with psycopg.connect(os.environ["WEIR_URI"], autocommit=True) as connection:
        for statement in Path(__file__).with_name("shop.sql").read_bytes().split(b";")[:-1]:
            connection.execute(statement)
        yield connection


@pytest.fixture(scope="session")
def page() -> Iterator[Page]:
    """A tab that is logged in to Superset, and must ask nothing of any other host."""
    url = os.environ["SUPERSET_URL"]
    requests: list[Request] = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=os.environ["CHROMIUM"], args=OFFLINE)
        page = browser.new_page(
            base_url=url, viewport={"width": 1200, "height": 640}, locale="en-US", timezone_id="UTC"
        )
        page.context.set_default_timeout(90_000)
        page.on("request", lambda request: requests.append(request))
        # The login page's own event log would race the form, and bring the anonymous cookie back.
        token = re.search(r'id="csrf_token"\s+value="([^"]+)"', page.request.get("/login/").text())
        assert token
        password = os.environ["SUPERSET_PASSWORD"]
        page.request.post(
            "/login/", form={"username": "admin", "password": password, "csrf_token": token[1]}
        )
        page.goto("/")
        page.wait_for_url("**/welcome/")
        yield page
        browser.close()
    allowed = {request.url for request in requests if request.failure != "csp"}
    assert not {each for each in allowed if not each.startswith((f"{url}/", "blob:", "data:"))}
