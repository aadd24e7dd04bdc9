"""The dashboard's views, in headless Chromium, on real regions."""

import json
import re
import uuid
from contextlib import closing
from datetime import UTC, datetime, timedelta
from urllib.parse import quote, urlencode

import jsonschema
import openapi_spec_validator
import pytest
from playwright.sync_api import expect

from streamshard.kafka.protocol import TopicSpec
from tests.support.browser import card, tab
from tests.support.serving import ANY_PORT, client_for, depot
from tests.support.waiting import wait_for

MARKUP = "<img src=x onerror=alert(1)><b>&amp;/"
DASH = "\N{EN DASH}"


@pytest.fixture(scope="module")
def http(broker, tmp_path_factory):
    """Two regions, and 25 open windows. The role `billing` has no region."""
    name, now = f"t-depot-{uuid.uuid4().hex[:8]}", datetime.now(UTC)
    with depot(broker.address, tmp_path_factory.mktemp("depot"), name) as regions:
        regions.kafka.admin.create([TopicSpec(f"{name}-scans", 1)])
        with closing(regions.kafka.producer()) as producer:
            for hours in range(24, -1, -1):
                scan = {"door": "north", "at": (now - timedelta(hours=hours)).isoformat()}
                producer.write((f"{name}-scans", json.dumps(scan).encode(), None, 0, None))
            producer.flush(60)
        first, second = regions.start(*ANY_PORT), regions.start()
        regions.wait_until_hosted(name, first, second)
        with client_for(first) as http:
            yield http
        assert "Serving a request failed" not in first.log


@pytest.fixture
def page(browser, http):
    with tab(browser, str(http.base_url), timezone_id="Asia/Kolkata") as page:
        yield page


def entity(type_name, key):
    return f"/v1/entities/{type_name}/{quote(key, safe='')}"


def visit(page, view, **query):
    page.goto(f"/#/{view}?{urlencode(query)}")


def confirm(page, verb, outcome):
    dialog = page.get_by_role("dialog")
    dialog.get_by_role("button", name=verb, exact=True).click()
    expect(dialog).to_contain_text(outcome)
    page.keyboard.press("Escape")
    expect(dialog).to_have_count(0)


def fits_a_phone(page):
    before = page.viewport_size
    page.set_viewport_size({"width": 320, "height": 600})
    width = page.evaluate("document.documentElement.scrollWidth")
    page.set_viewport_size(before)
    return width <= 320


def test_overview_covers_roles_time_mirrors_schedules_limits_and_pauses(page, http, key):
    page.goto("/")
    expect(page.locator(".notices")).to_contain_text("The role billing has no region")
    expect(card(page, "Watermark")).to_contain_text(re.compile("Held back by.*the role billing"))
    expect(card(page, "Mirrors and sinks").locator("tbody")).to_contain_text(re.compile("parcels.*writing0$"))
    expect(card(page, "Schedules")).to_contain_text(
        re.compile(r"stocktake0 2 \* \* \* Europe/Berlinnever.*GMT\+5:30")
    )
    expect(card(page, "Limits")).to_contain_text("printer")
    expect(page.get_by_role("row", name="Invoice")).to_contain_text(DASH)
    assert fits_a_phone(page)

    page.get_by_role("button", name="Pause Shelf").press("Enter")
    confirm(page, "Pause", "Paused Shelf.")
    expect(page.locator(".notices")).to_contain_text("Shelf is paused, by dashboard")
    expect(page.get_by_role("button", name="Resume Shelf", exact=True)).to_be_focused()
    assert [hold["name"] for hold in http.get("/v1/cluster").json()["paused"]] == ["Shelf"]
    page.keyboard.press("Enter")
    confirm(page, "Resume", "Resumed Shelf.")
    assert http.get("/v1/cluster").json()["paused"] == []

    page.get_by_role("link", name="Busiest").click()
    busiest = card(page, "Busiest keys").get_by_role("link", name=f"Parcel {key}")
    wait_for(lambda: http.post(f"{entity('Parcel', key)}/weigh") and busiest.is_visible())


def test_status_turns_stale_within_three_seconds_and_the_app_is_read_again(page, http):
    status, app = http.get("/v1/cluster").json(), http.get("/v1/app").json()
    page.clock.install()
    page.goto("/#/entities")
    expect(page.locator("h1")).to_have_text(app["name"])
    page.route(
        "**/v1/app", lambda route: route.fulfill(json=app | {"name": "new", "entities": {"Crate": []}})
    )
    expect(page.locator("h1")).to_have_text("new")
    expect(page.get_by_label("Type").locator("option")).to_have_text(["Crate"])

    asked = []
    page.route("**/v1/cluster", lambda route: asked.append(route))
    wait_for(lambda: page.title() and asked)
    page.clock.pause_at(page.evaluate("Date.now()") / 1000 + 1)
    asked[0].fulfill(json=status | {"shards": status["shards"][:1], "roles_without_region": []})
    expect(page.locator("#health")).to_have_text(re.compile("Healthy|Needs attention"))
    page.clock.run_for(2_900)
    expect(page.locator("#health")).to_have_text("Stale")


def test_lagging_shard_among_100_is_found_and_a_refresh_disturbs_nothing(page, http):
    status = http.get("/v1/cluster").json()
    lags = dict.fromkeys(range(100), 0) | {73: 4_200}

    def answer(route):
        shards = [status["shards"][0] | {"shard": number, "lag": lag} for number, lag in lags.items()]
        route.fulfill(json=status | {"shards": shards})

    page.route("**/v1/cluster", answer)
    page.goto("/")
    expect(page.locator(".tile.warn b")).to_have_text(["73"])
    assert fits_a_phone(page)
    lags[5] = None
    expect(card(page, "Lag").locator(".reading")).to_have_text("at least 4,200")
    page.get_by_role("link", name="shard 73", exact=True).press("Enter")
    expect(page.locator("tbody tr")).to_contain_text(["4,200"])
    page.get_by_role("link", name="Show all").press("Enter")
    numbers = page.locator("tbody b")
    expect(numbers.nth(1)).to_have_text("73")
    assert fits_a_phone(page)

    page.get_by_label("Order").focus()
    numbers.get_by_text("60", exact=True).evaluate(
        "node => { getSelection().selectAllChildren(node); scrollTo(0, 900); }"
    )
    lags |= {5: 0, 73: 0, 60: 9_000}
    expect(numbers.first).to_have_text("60")
    expect(page.get_by_label("Order")).to_be_focused()
    assert page.evaluate("[String(getSelection()), scrollY]") == ["60", 900]


def test_entity_is_shown_exactly_and_no_list_is_cut_silently(page, http, key):
    name = f"{key}  {MARKUP}"
    for each in (name, f"{key} {MARKUP}", f"{key}\N{NO-BREAK SPACE}{MARKUP}"):
        http.post(f"{entity('Shelf', each)}/fill", json={"size": 30 if each == name else 1})
    visit(page, "entities", type="Shelf")
    keys = page.locator(".keys a", has_text=key)
    expect(keys).to_have_count(3)
    assert len({each.bounding_box()["width"] for each in keys.all()}) == 3
    page.get_by_label("Key").fill(name)
    page.get_by_label("Key").press("Enter")
    state = card(page, "State").locator("pre")
    expect(state).to_contain_text(
        re.compile(r'2,980 more items\],\s+"depth": 1\.0,\s+"bins": \{\s+"20": 1,\s+"3": 2'),
        use_inner_text=True,
    )
    state.get_by_text("2,980 more items").click()
    expect(state).to_contain_text("2998, 2999]", use_inner_text=True)
    timers = card(page, "Timers")
    expect(timers.locator("tbody tr").first).to_contain_text(re.compile(r"check-029.*GMT\+5:30"))
    expect(timers).to_contain_text("The soonest 20 of 30.")
    card(page, "stock").get_by_role("link", name="Next").click()
    page.reload()
    expect(card(page, "stock").locator("tbody tr").first).to_have_text('"item 020"20')
    card(page, "moves").get_by_role("link", name="From the last").click()
    expect(card(page, "moves").locator("tbody tr").first).to_have_text('29"move 29"')
    expect(page.locator("main img")).to_have_count(0)
    assert fits_a_phone(page)

    visit(page, "entities", type="Hourly", key="north")
    expect(card(page, "Open windows")).to_contain_text("25 windows")
    page.get_by_role("link", name="Next").click()
    expect(page.locator("tbody tr")).to_contain_text(['{"scans": 1}'] * 5)
    expect(page.locator("tbody tr")).to_have_count(5)


def test_failed_run_shows_what_was_undone_and_is_retried(page, http, key, tmp_path):
    path = tmp_path / "stamp"
    http.post(f"{entity('Parcel', key)}/weigh", json={"grams": 2**62})
    http.post(f"/v1/workflows/ship/{key}", json={"parcel": key, "path": str(path)})
    steps = http.get(f"/v1/workflows/ship/{key}").json()["history"]
    assert steps[3]["ended_ms"] == steps[2]["ended_ms"] >= steps[2]["at_ms"] + 300
    page.goto("/")
    page.get_by_role("link", name="kept for a retry").click()
    page.get_by_role("link", name=key).click()
    outcomes = page.locator(".timeline .outcome")
    expect(outcomes).to_have_text(["undone", "undone", "done", "lost a race", "failed", "rolled back"])
    expect(page.locator(".timeline .good")).to_have_count(0)
    expect(page.locator(".timeline .result")).to_have_text([f"→ {2**62 + 5}"])
    expect(card(page, "Arguments")).to_contain_text(f'"parcel": "{key}"')
    expect(card(page, "Traceback")).to_contain_text("in stamp")
    assert fits_a_phone(page)

    path.write_text("franked")
    page.get_by_role("button", name="Retry").click()
    confirm(page, "Retry", "It was retried.")
    expect(card(page, "Result")).to_contain_text('"franked"')
    expect(outcomes.last).to_have_text("done")
    page.get_by_role("button", name="Delete").click()
    confirm(page, "Delete", "It was deleted.")
    expect(page.locator(".notice")).to_contain_text("never started")


def test_stuck_run_leads_to_the_holder_of_its_lock_and_that_ones_oldest_step(page, http, key):
    free, taken, runs = f"{key}-a", f"{key}-b{MARKUP}", f"/v1/workflows/inspect/{key}"
    http.post(f"{runs}-1/start", json={"parcels": [taken], "rounds": 120})
    wait_for(lambda: http.get(f"{runs}-1").json()["steps"] == 122)
    http.post(f"{runs}-2/start", json={"parcels": [free, taken]})
    visit(page, "workflows", type="inspect", key=f"{key}-2")
    locks = card(page, "Locks").locator("tbody tr")
    expect(locks).to_have_text(
        [f"Parcel {free}holds itthis run", f"Parcel {taken}waits for itinspect {key}-1"]
    )
    locks.get_by_role("link", name=f"Parcel {taken}").click()
    page.locator(".notice", has_text="1 message is waiting").get_by_role("link").click()
    expect(card(page, "Waiting for")).to_contain_text(re.compile(r"Step \d: wait signed\s+since .*, for \d"))
    expect(card(page, "Steps")).to_contain_text("Steps 22 to 121, of 122.")
    page.get_by_role("link", name="The first").click()
    expect(page.locator(".timeline li.busy")).to_contain_text("signed")
    expect(page.locator("main img")).to_have_count(0)
    page.get_by_role("button", name="Cancel the run").click()
    confirm(page, "Cancel the run", "It was told to cancel.")
    expect(page.locator(".timeline li", has_text="signed").locator(".outcome")).to_have_text("cancelled")


def test_dead_letters_have_addresses_and_actions_take_what_they_name(page, http, key, tmp_path):
    def fail(parcel, path):
        http.post(f"{entity('Parcel', parcel)}/label/send", json={"path": str(path)})

    def count(**only):
        return http.get("/v1/dead-letters", params={"exact": "true", **only}).json()["total"]

    path = tmp_path / "<img src=x>"
    for number in range(63):
        fail(f"{key}-{number % 3}", tmp_path / str(number))
    fail(key, tmp_path)
    fail(f"{key}-one", path)
    wait_for(lambda: count() == 65)
    page.goto("/#/dead-letters")
    letters, heading = page.locator(".letter"), page.get_by_role("heading", name="dead letter").first
    expect(letters).to_have_count(50)
    expect(card(page, "By cause").locator("li")).to_contain_text(
        ["64FileNotFoundError", "1IsADirectoryError"]
    )
    assert fits_a_phone(page)
    page.get_by_role("link", name="Older").click()
    expect(letters).to_have_count(15)
    page.go_back()
    expect(letters).to_have_count(50)

    path.write_text("8")
    page.get_by_label("Key").fill(f"{key}-one")
    page.get_by_role("button", name="Redrive all").click()
    expect(page.get_by_role("dialog")).to_contain_text(f"1 dead letter matches:with the key {key}-one")
    confirm(page, "Redrive 1 dead letter", "Sent 1 dead letter again.")
    wait_for(lambda: http.get(entity("Parcel", f"{key}-one")).json().get("state") == {"grams": 8})
    assert count() == 64
    page.go_back()
    expect(page.get_by_label("Key")).to_have_value("")

    page.get_by_role("link", name="IsADirectoryError").click()
    expect(heading).to_have_text("1 dead letter")
    expect(letters).to_have_count(1)
    letters.locator("a time").click()
    page.reload()
    expect(card(page, "Traceback")).to_contain_text("IsADirectoryError")
    page.get_by_role("button", name="Discard").click()
    confirm(page, "Discard 1 dead letter", "Discarded 1 dead letter.")
    expect(page.locator("main .pill")).to_have_text("discarded")

    visit(page, "dead-letters", type="Parcel", key=f"{key}-0")
    expect(letters).to_have_count(21)
    letters.last.get_by_role("button", name="Redrive").press("Enter")
    expect(letters.last).to_contain_text("Sent 1 dead letter again.")
    wait_for(lambda: count(key=f"{key}-0") == 21)
    page.get_by_role("button", name="Discard all").click()
    expect(page.get_by_role("dialog")).to_contain_text("21 dead letters match")
    fail(f"{key}-0", tmp_path)
    wait_for(lambda: count(key=f"{key}-0") == 22)
    confirm(page, "Discard 21 dead letters", "Discarded 21 dead letters.")
    expect(letters).to_contain_text(["IsADirectoryError"])
    expect(letters).to_have_count(1)


def test_openapi_describes_every_answer_that_the_dashboard_reads(http, key):
    document = http.get("/openapi.json").json()
    openapi_spec_validator.validate(document)
    http.post(f"{entity('Shelf', 'north')}/fill", json={"size": 1})
    http.post(f"/v1/workflows/ship/{key}", json={"parcel": key, "path": "/"})
    for path in (
        *("app", "cluster", "cluster/keys", "cluster/events", "dead-letters", "top"),
        *("entities/Hourly/{key}/windows", "entities/Shelf/{key}/status", "entities/Shelf/{key}/items/stock"),
        *(
            "workflows/ship",
            "workflows/ship/{id}",
            "workflows/ship/{id}/locks",
            "workflows/ship/{id}/history",
        ),
    ):
        described = document["paths"][f"/v1/{path}"]["get"]["responses"]["200"]["content"]["application/json"]
        answer = http.get(f"/v1/{path}".format(key="north", id=key)).raise_for_status().json()
        jsonschema.validate(answer, {**described["schema"], "components": document["components"]})
