"""The pages in real browsers, at a phone's width, through reloads and outages."""

import sqlite3
import time

import browsers
import pytest
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.select import Select
from serving import ADMIN, Server

import palate

MARKUP = "<img src=x onerror=alert(1)> & co"


@pytest.fixture(scope="module", params=browsers.PROGRAMS)
def browser(request):
    browser = browsers.start(request.param)
    browser.resize(390)
    yield browser
    browser.driver.quit()


class TryIt:
    def __init__(self, browser):
        self.browser = browser

    def settle(self):
        self.browser.until(lambda: self.browser.find("#page").get_attribute("aria-busy") == "false")

    def click(self, selector):
        time.sleep(0.5)  # or it is taken for the second of a double click
        self.browser.find(selector).click()
        self.settle()

    def press(self, keys):
        self.browser.run("document.activeElement.blur()")
        for key in keys:
            ActionChains(self.browser.driver, duration=0).send_keys(key).perform()
            self.settle()

    def choose(self, selector, answer):
        Select(self.browser.find(f"{selector} select")).select_by_value(answer)
        self.settle()

    @property
    def card(self):
        return self.browser.texts("#title")[0]

    @property
    def answers(self):
        self.settle()
        values = "return [...document.querySelectorAll('#answers select')].map((one) => one.value)"
        return dict(
            zip(self.browser.texts("#answers .name"), self.browser.run(values), strict=True)
        )


def give_key(browser, key):
    browser.find("#key").clear()
    browser.find("#key").send_keys(key, Keys.ENTER)


def test_a_recommenders_pages(browser, model, tmp_path):
    with Server(model, "--store", tmp_path / "db", PALATE_API_KEY="app-secret") as server:
        page = TryIt(browser)
        browser.driver.get(server.url)
        browser.shows("#key-label", "needs its API key")
        give_key(browser, "guess")
        browser.shows("#key-label", "wrong")
        give_key(browser, "app-secret")
        assert page.answers == {}

        # Not having seen an item teaches nothing, and a double click answers once.
        chances = dict(zip(browser.texts("#top .name"), browser.texts("#top .score"), strict=True))
        place, unseen = browser.find("#choices").rect, page.card
        page.press("s")
        later = dict(zip(browser.texts("#top .name"), browser.texts("#top .score"), strict=True))
        assert unseen not in later and len(later.items() & chances.items()) >= 9
        first, five = page.card, browser.find("#choices :last-child")
        time.sleep(0.5)
        ActionChains(browser.driver, duration=0).click(five).pause(0.1).click().perform()
        assert page.answers == {first: "5"}
        second = page.card
        page.press("n")
        third = page.card
        assert browser.find("#choices").rect == place and browser.shows("#attributes", "genre: ")

        with server.frozen():
            ActionChains(browser.driver, duration=0).send_keys("4111").perform()
        given = {first: "5", second: "unwanted", third: "4"}
        assert page.answers == given
        card = page.card
        browser.driver.refresh()
        assert (page.answers, page.card) == (given, card)

        with server.stopped():
            page.click("#undo")
            browser.shows("#problem", "cannot be reached")
        page.click("#undo")
        assert (page.answers, page.card) == ({first: "5", second: "unwanted"}, third)
        page.choose("#answers li", "2")
        page.click("#again")
        assert page.answers == {}
        page.click("#again")
        page.press("uu")
        assert page.answers == {first: "5", second: "2"}

        new = {"item": "a/new?", "attributes": {"title": MARKUP}}
        server.post("items", ADMIN, items=[new])
        browser.find("#search").send_keys("onerror")
        browser.until(lambda: browser.texts("#found .name") == [MARKUP])
        page.choose("#found li", "3")
        browser.find("#top select").send_keys(Keys.DOWN)
        page.press([Keys.ESCAPE])
        assert len(page.answers) == 3
        page.click("#more")
        browser.shows("#found-note", f"More like {third}")
        page.click("#answers .name")
        assert (page.card, page.answers[MARKUP]) == (MARKUP, "3")
        browser.check_looks("try")

        browser.driver.get(f"{server.url}/dashboard")
        browser.shows("#cold td", MARKUP)
        assert browser.texts("#tiles b")[:2] == ["0.143", "7"]
        assert browser.texts("#reward-chart .ytick") and browser.shows("#health .good")
        browser.check_looks("dashboard")

        browser.driver.get(f"{server.url}/docs")
        for control in (".opblock-summary-control", ".try-out__btn", ".execute"):
            browser.shows(control)
            browser.find(control).click()
        browser.shows(".live-responses-table", "propensity")
        browser.check_looks("docs")


def test_a_bandits_pages(browser, bandit_model, tmp_path):
    with Server(bandit_model, "--store", tmp_path / "db") as server:
        choices = server.post("choose", contexts=[{}] * 10)["choices"]
        server.post(
            "reward", rewards=[{"decision": x["decision"], "reward": -0.0004} for x in choices]
        )
        browser.driver.get(f"{server.url}/try")
        browser.until(lambda: sorted(browser.texts("#arms b")) == ["a", "b"])
        browser.check_looks("try-bandit")

        browser.driver.get(server.url)
        browser.shows("#findings")
        assert browser.texts("#tiles b")[:3] == ["−0.0004", "10", "0"]
        other = sqlite3.connect(tmp_path / "db")
        other.execute("BEGIN IMMEDIATE")
        assert server.client.post("/v1/choose", json={}).status_code == 503
        browser.find("a[href='#day']").click()
        browser.shows("#health .bad", "1 request failed")
        assert browser.texts("#tiles b")[1] == "10"
        browser.check_looks("dashboard-bandit")
        other.close()
        server.kill()
        browser.find("a[href='#month']").click()
        browser.shows("#health", "cannot be reached")
        assert browser.texts(".stale")


@pytest.mark.parametrize("browser", ["firefox"], indirect=True)
def test_a_scale_of_ten_has_ten_buttons(browser, world, tmp_path):
    log = world.log
    rows = {"user": log.users, "item": log.items, "rating": 2 * log.ratings - log.user_rows % 2}
    palate.Recommender("rating").fit(rows).save(tmp_path / "ten.palate")
    with Server(tmp_path / "ten.palate", "--store", tmp_path / "db") as server:
        browser.driver.get(server.url)
        (page := TryIt(browser)).settle()
        assert browser.texts("#choices button") == list(map(str, range(1, 11)))
        page.press("0")
        assert list(page.answers.values()) == ["10"]
        browser.check_looks("try-ten")
