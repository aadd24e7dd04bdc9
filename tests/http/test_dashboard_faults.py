"""The dashboard, in headless Chromium, while regions, its server and Kafka fail."""

import re

from playwright.sync_api import expect

from tests.support.browser import card, tab
from tests.support.serving import ANY_PORT, client_for, shop


def total(page, name):
    return page.locator(".totals div", has=page.get_by_text(name, exact=True)).locator("dd")


def sign_in(page, token):
    page.get_by_label("Token").fill(token)
    page.get_by_label("Token").press("Enter")


def test_overview_never_shows_what_it_does_not_know(browser, own_broker, app_name, tmp_path):
    with shop(own_broker.address, tmp_path, app_name, http_token="s3", session_timeout=60) as regions:
        first, second, third = regions.start(), regions.start(), regions.start()
        proxy = regions.spawn("proxy", regions.app, *ANY_PORT)
        with (
            client_for(proxy, headers={"authorization": "Bearer s3"}) as http,
            tab(browser, str(http.base_url)) as page,
        ):
            health, lag = page.locator("#health"), card(page, "Lag").locator(".reading")
            regions.wait_until_hosted(app_name, first, second, third)
            for number in range(20):
                http.post(f"/v1/entities/Account/a{number}/deposit", json={"amount": 1})
            page.goto("/")
            sign_in(page, "wrong")
            expect(page.get_by_role("alert")).to_have_text("That token was refused.")
            sign_in(page, " Bearer s3 ")
            expect(health).to_have_text("Healthy")
            expect(total(page, "Keys stored")).to_have_text("20")

            assert third.stop() == 0
            hosted = page.locator(".region", has=page.get_by_text(re.compile(rf"pid {first.pid}$")))
            expect(hosted.locator(".tile.good")).to_have_count(2)
            expect(page.locator(".events")).to_contain_text(re.compile(r"Shard \d left"))
            expect(health).to_have_text("Healthy")
            for title in ("Throughput", "Lag"):
                expect(card(page, title).locator("path.line")).to_have_attribute("d", re.compile(r"^M\d"))

            proxy.freeze()
            expect(health).to_have_text("Stale")
            expect(lag).to_have_text("\N{EN DASH}")
            proxy.thaw()
            expect(health).to_have_text("Healthy")

            second.kill()
            expect(health).to_have_text("2 shards down")
            expect(total(page, "In memory")).to_have_text(re.compile(r"^at least [1-9]"))
            first.kill()
            expect(health).to_have_text("No region answers")
            expect(total(page, "Keys stored")).to_have_text(re.compile("^(20|\N{EN DASH})$"))
            for name in ("In memory", "Timers", "Parked messages"):
                expect(total(page, name)).to_have_text("\N{EN DASH}")
            expect(card(page, "Throughput").locator(".reading")).to_have_text("\N{EN DASH}")

            own_broker.kill()
            expect(health).to_have_text("Stale")
            page.reload()
            expect(page.locator(".notice")).to_contain_text("Kafka does not answer. Nothing is known")
            expect(page.locator(".totals dd")).to_have_text(["\N{EN DASH}"] * 7)

            page.get_by_role("button", name="Sign out").click()
            page.reload()
            expect(page.get_by_label("Token")).to_be_focused()
