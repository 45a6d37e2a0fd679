"""The console, in headless Chromium."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import Page, expect, sync_playwright
from stage import ENDLESS, FAILS_LATE, HTTP, PASSWORD, PATIENCE_S, wait_for

MARKUP = "<img src=x onerror=alert(1)>"


@contextmanager
def console(user: str = "tukwila", password: str = PASSWORD) -> Iterator[Page]:
    """A page that must raise no error, break no policy, and ask nothing of another host."""
    expect.set_options(timeout=PATIENCE_S * 1000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=os.environ["CHROMIUM"], args=["--disable-quic"])
        page = browser.new_page()
        page.set_default_timeout(PATIENCE_S * 1000)
        troubles: list[object] = []
        page.on("pageerror", lambda error: troubles.append(error))
        page.on("console", lambda line: troubles.append(line.text) if "Security Policy" in line.text else None)
        page.on("request", lambda request: None if HTTP in request.url else troubles.append(request.url))
        page.goto(HTTP)
        sign_in(page, user, password)
        yield page
        assert not troubles, troubles
        expect(page.locator("main img")).to_have_count(0)


def sign_in(page: Page, user: str, password: str) -> None:
    page.get_by_label("User").fill(user)
    page.get_by_label("Password").fill(password)
    page.get_by_role("button", name="Sign in").click()


def run(page: Page, sql: str, state: str) -> None:
    page.locator("#sql textarea").fill(sql)
    page.keyboard.press("Control+Enter")
    expect(page.locator("#progress .badge")).to_have_text(state)


def runs_queries_and_shows_data_as_text() -> None:
    with console() as page:
        page.locator("#catalog").get_by_text("people").click()
        expect(page.locator("#catalog .column .name")).to_have_text(["id", "<b>name</b>"])
        page.locator("#sql textarea").press_sequentially("from peo")
        expect(page.get_by_role("option")).to_have_text(["peopletable"])
        page.keyboard.press("Tab")
        expect(page.locator("#sql textarea")).to_have_value("from people")

        run(page, f"select *, 9007199254740993 as big from people order by id -- {MARKUP}", "complete")
        big = "9007199254740993"
        cells = ["1", "1", "Zoë", big, "2", "2", MARKUP, big, "3", "3", "NULL", big]
        expect(page.locator("#result td")).to_have_text(cells)
        expect(page.locator("#timeline")).to_contain_text("scan1 people")
        with page.expect_download() as download:
            page.get_by_role("button", name="Save CSV").click()
        assert Path(download.value.path()).read_text().splitlines()[1] == f"1,Zoë,{big}"

        run(page, f"select '😀', \"{MARKUP}\" from people", "failed")
        expect(page.locator("#notices")).to_contain_text(MARKUP)
        expect(page.locator("#sql .marked")).to_have_text(f'"{MARKUP}"')
        run(page, "explain from people", "complete")
        expect(page.locator("#result pre")).to_contain_text("people")

        page.get_by_role("link", name="Activity").click()
        page.get_by_role("button", name="select *, 9007").first.click()
        expect(page.locator("#chosen-sql")).to_contain_text(MARKUP)
        expect(page.locator("#chosen-timeline")).to_contain_text("3 rows in")
        page.get_by_role("link", name="Sources").click()
        expect(page.locator("#health tr", has_text="people.csv")).to_contain_text("up")
        expect(page.locator("#health tr", has_text="dead")).to_contain_text("down")


def follows_a_query_live() -> None:
    with console() as page:
        run(page, "from silent", "running")
        expect(page.locator("#timeline tr", has_text="silent").locator(".Waiting").first).to_be_visible()
        page.get_by_role("button", name="Stop").click()
        expect(page.locator("#progress .badge")).to_have_text("cancelled")
        wait_for("from silent", "cancelled")

        run(page, "from stalls", "partial")
        expect(page.locator("#notices")).to_contain_text("rows missing: the rule late gave up stalls")
        expect(page.locator("#timeline .rule", has_text="late")).to_contain_text("give_up(stalls)")

        run(page, FAILS_LATE.replace("400000", "50000"), "failed")
        expect(page.locator("#notices")).to_contain_text("not the whole result")
        run(page, ENDLESS, "partial")
        wait_for(ENDLESS, "cancelled")
        page.locator("#result").evaluate("place => { place.scrollTop = place.scrollHeight }")
        expect(page.locator("#result td").last).to_have_text("100000")
        assert page.locator("#result tr").count() < 200

        run(page, "from silent", "running")
        page.get_by_role("link", name="Activity").click()
        page.get_by_role("button", name="Cancel").click()
        page.get_by_role("link", name="Query").click()
        expect(page.locator("#notices")).to_contain_text("the query was cancelled")


def edits_and_tries_rules() -> None:
    with console() as page:
        page.get_by_role("link", name="Rules").click()
        expect(page.locator("#in-force")).to_contain_text("give_up(stalls)")
        draft = page.locator("#draft textarea")
        draft.fill("# 😀\nwhen closed(peple) then replan")
        expect(page.locator("#diagnostics")).to_contain_text("did you mean `people`?")
        expect(page.locator("#draft .marked")).to_have_text("peple")
        expect(page.get_by_role("button", name="Try in my queries")).to_be_disabled()

        draft.fill(f'WHEN   closed( people ) then warn("{MARKUP}")')
        page.get_by_role("button", name="Format").click()
        expect(draft).to_have_value(f'when closed(people) then warn("{MARKUP}")\n')
        page.get_by_role("button", name="Try in my queries").click()
        run(page, "from people", "complete")
        expect(page.locator("#notices")).to_contain_text(MARKUP)
        expect(page.locator("#timeline .rule mark")).to_have_count(1)
        assert MARKUP + '")' in (page.locator("#timeline .rule mark").get_attribute("title") or "")


def shows_a_user_only_their_own() -> None:
    with console("ana", "wrong") as page:
        expect(page.get_by_role("alert")).to_contain_text("the user or the password is wrong")
        sign_in(page, "ana", "añejo")
        expect(page.locator("#catalog .name")).to_have_text(["people", "staff"])
        page.locator("#catalog summary", has_text="staff").get_by_role("button").click()
        expect(page.locator("#progress")).to_contain_text("2 rows")
        expect(page.locator("#timeline")).to_contain_text("No timeline")
        expect(page.get_by_label("Draft rules")).to_be_hidden()
        page.reload()
        expect(page.locator("#who")).to_have_text("ana")
        assert "añejo" not in page.evaluate("JSON.stringify([sessionStorage, localStorage])")
        page.get_by_role("button", name="Sign out").click()
        expect(page.get_by_label("Password")).to_be_visible()
