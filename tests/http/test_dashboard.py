"""The dashboard, in headless Chromium, on real regions."""

import re
from urllib.parse import quote, urlencode

import pytest
from playwright.sync_api import expect

from tests.support.browser import chromium, tab
from tests.support.serving import ANY_PORT, client_for, shop

MARKUP = "<img src=x onerror=alert(1)><b>&amp;/"


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser, http):
    with tab(browser, str(http.base_url)) as page:
        yield page


def account(key):
    return f"/v1/entities/Account/{quote(key, safe='')}"


def card(page, title):
    return page.locator(".card", has=page.get_by_role("heading", name=title))


def test_overview_asks_for_the_token_and_shows_a_handoff(browser, broker, app_name, tmp_path):
    with shop(broker.address, tmp_path, app_name, http_token="s3") as regions:
        first, second = regions.start(*ANY_PORT), regions.start()
        with (
            client_for(first, headers={"authorization": "Bearer s3"}) as http,
            tab(browser, str(http.base_url)) as page,
        ):
            page.goto("/")
            for token, then in [("wrong", "That token was refused."), ("s3", "Coordinator events")]:
                page.get_by_label("Token").fill(token)
                page.get_by_role("button", name="Sign in").click()
                expect(page.get_by_text(then)).to_be_visible()
            running = page.locator(".region", has=page.get_by_text(re.compile(rf"pid {first.pid}$"))).locator(
                ".tile.good"
            )
            expect(running).to_have_count(2)
            expect(page.locator(".tile.good")).to_have_count(4)
            assert second.stop() == 0
            expect(running).to_have_count(4)
            expect(page.locator(".events")).to_contain_text(re.compile(r"Shard \d left"))
            expect(page.locator("#health")).to_have_text("Healthy")
            http.post(f"{account('alice')}/deposit", json={"amount": 1})
            for title in ("Throughput", "Lag", "Commit time"):
                expect(card(page, title).locator("path.line")).to_have_attribute("d", re.compile(r"^M\d"))
            first.kill()
            expect(page.locator("#health")).to_have_text("Disconnected")


def test_stuck_key_leads_to_the_timeline_of_the_workflow_that_holds_it(page, http, key):
    source = key + MARKUP
    http.post(f"{account(source)}/deposit", json={"amount": 2**62 + 1})
    http.post(f"{account(source)}/describe", json={"note": MARKUP})
    http.post(f"{account(source)}/remind")
    order = {"source": source, "target": key, "amount": 2, "reviewed": True}
    http.post(f"/v1/workflows/transfer/{quote(source, safe='')}/send", json=order)
    page.goto("/#/entities")
    page.get_by_label("Key").fill(source)
    page.get_by_role("button", name="Look up").click()
    expect(card(page, "Lock").last).to_contain_text(f"Held by transfer {source}")
    http.post(f"{account(source)}/withdraw/send", json={"amount": 1})
    expect(card(page, "Mailbox")).to_contain_text("withdraw")
    expect(card(page, "Timers")).to_contain_text("interest")
    expect(card(page, "State")).to_contain_text(f'"balance": {2**62 + 1}, "note": "{MARKUP}"')
    expect(page.locator("main img")).to_have_count(0)

    page.locator(".notice", has_text="1 message is waiting").get_by_role("link").click()
    expect(page.locator(".timeline .kind")).to_have_text(["transaction", "call", "wait"])
    expect(page.locator(".timeline .good").last).to_contain_text(f"{source} withdraw")
    expect(page.locator(".timeline .good").last).to_contain_text(f"→ {2**62 - 1}")
    expect(page.locator(".timeline .busy")).to_contain_text("approved")
    expect(page.locator("main img")).to_have_count(0)
    http.post(f"/v1/workflows/transfer/{quote(source, safe='')}/events/approved", json={"by": "carol"})
    expect(card(page, "Result")).to_contain_text(str(2**62 - 1))

    page.get_by_role("link", name="Workflows").click()
    page.get_by_role("button", name="List").click()
    expect(page.get_by_role("row").filter(has_text=source)).to_contain_text("completed")
    page.goto(f"/#/workflows?{urlencode({'type': 'transfer', 'key': key})}")
    expect(page.locator(".notice")).to_contain_text("never started")


def test_dead_letter_is_shown_as_text_and_redriven(page, http, key, tmp_path):
    path = tmp_path / f"{key}<img src=x>"
    http.post(f"{account(key)}/import_from/send", json={"path": str(path)})
    http.post(f"{account(key)}/deposit", json={"amount": 1})
    page.goto("/#/dead-letters")
    letter = page.locator(".letter", has_text=key)
    expect(letter.locator(".failure")).to_contain_text(path.name)
    path.write_text("8")
    letter.get_by_role("button", name="Redrive").click()
    expect(page.get_by_text("Sent 1 dead letter again")).to_be_visible()
    expect(letter).to_have_count(0)
    page.goto(f"/#/entities?type=Account&key={key}")
    expect(card(page, "State")).to_contain_text('"balance": 9')
