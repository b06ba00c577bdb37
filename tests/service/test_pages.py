import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright
from serving import ADMIN, Server

MARKUP = "<img src=x onerror=alert(1)> & co"


@pytest.mark.parametrize("width", [1100, 360])
def test_both_pages_in_a_browser(width):
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not installed")
    with Server("--demo", PALATE_API_KEY="app-secret") as server, sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page(
            viewport={"width": width, "height": 850}
        )
        asked, errors = [], []
        page.on("request", lambda request: asked.append(request.url))
        page.on("pageerror", errors.append)
        page.on(
            "dialog",
            lambda dialog: (
                dialog.accept("app-secret") if dialog.type == "prompt" else errors.append(dialog)
            ),
        )

        def looks_right(name):
            page.wait_for_timeout(400)
            if folder := os.environ.get("PALATE_SCREENSHOTS"):
                page.screenshot(path=f"{folder}/{name}-{width}.png", full_page=True)
            return page.evaluate("document.documentElement.scrollWidth") <= width

        def doubt():
            return sum(
                int(text.split("±")[1].strip(" %"))
                for text in page.locator(".score").all_inner_texts()
            )

        page.goto(server.url)
        expect(page.locator("#top li")).to_have_count(10)
        first, before = page.locator("#top b").all_inner_texts(), doubt()
        page.get_by_role("button", name="5 ★").click()
        for key in "5s45555u":
            page.keyboard.press(key)
        page.get_by_role("button", name="4 ★").click()
        page.keyboard.press("5")
        expect(page.locator("#count")).to_have_text("Answers so far: 9")
        assert page.locator("#top b").all_inner_texts() != first and doubt() < before
        expect(page.locator("#top small").first).to_contain_text("Liked by people who liked")
        assert looks_right("try")

        server.post("items", ADMIN, items=[{"item": "new", "attributes": {"title": MARKUP}}])
        for visitor in range(20):
            server.post("recommend", ADMIN, user=visitor)
        page.goto(f"{server.url}/dashboard")
        expect(page.locator("#new-rows td").first).to_have_text(MARKUP)
        expect(page.locator("#tiles b").nth(1)).to_have_text("20")
        assert looks_right("dashboard")
        page.goto(f"{server.url}/docs")
        expect(page.get_by_text("POST /v1/recommend", exact=True)).to_be_visible()
        assert looks_right("docs")
        assert not errors and all(url.startswith(server.url) for url in asked)
