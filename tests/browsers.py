"""Real Chromium and Firefox, for tests and screenshots."""

import os
import shutil
import sys
import time
from pathlib import Path

import pytest
from selenium import webdriver
from selenium.common import StaleElementReferenceException
from selenium.webdriver.common.by import By

PROGRAMS = {
    "chromium": (("chromium", "google-chrome"), "chromedriver"),
    "firefox": (("firefox-esr", "firefox"), "geckodriver"),
}
QUIET = "--disable-gpu --disable-quic --disable-background-networking --disable-component-update"


def start(name):
    names, driver = PROGRAMS[name]
    program = next(filter(None, map(shutil.which, names)), None)
    drivers = os.pathsep.join([os.environ["PATH"], str(Path(sys.prefix, "gecko", "bin"))])
    if not (program and (found := shutil.which(driver, path=drivers))):
        pytest.skip(f"{name} and {driver} are not both installed")
    if name == "firefox":
        kind, service, options = (
            webdriver.Firefox,
            webdriver.FirefoxService,
            webdriver.FirefoxOptions(),
        )
    else:
        kind, service, options = (
            webdriver.Chrome,
            webdriver.ChromeService,
            webdriver.ChromeOptions(),
        )
        is_root = hasattr(os, "geteuid") and os.geteuid() == 0
        options.arguments.extend(QUIET.split() + ["--no-sandbox"] * is_root)
    options.add_argument("--headless")
    options.binary_location, options.enable_bidi = program, True
    return Browser(name, kind(options=options, service=service(found)))


class Browser:
    def __init__(self, name, driver):
        self.name, self.driver, self.errors = name, driver, []
        self.run = driver.execute_script
        driver.script.add_javascript_error_handler(lambda error: self.errors.append(error.text))

    def resize(self, width, height=850):
        size, tab = {"width": width, "height": height}, self.driver.current_window_handle
        self.driver.browsing_context.set_viewport(tab, size)

    def find(self, selector):
        return self.driver.find_element(By.CSS_SELECTOR, selector)

    def texts(self, selector):
        """Of the elements that are shown."""
        shown = (
            "[...document.querySelectorAll(arguments[0])].filter((one) => one.checkVisibility())"
        )
        return self.run(f"return {shown}.map((one) => one.innerText)", selector)

    def until(self, is_so):
        for _ in range(1200):
            try:
                if found := is_so():
                    return found
            except StaleElementReferenceException:
                pass
            time.sleep(0.05)
        raise AssertionError(f"It never was so. {self.errors} {self.texts('body')}")

    def shows(self, selector, text=""):
        return self.until(lambda: any(text in own for own in self.texts(selector)))

    def check_looks(self, page):
        """On a phone and on a desktop. PALATE_SCREENSHOTS names a folder for pictures."""
        for width in (1280, 390):
            self.resize(width)
            self.until(
                lambda: self.run("return document.documentElement.scrollWidth <= innerWidth")
            )
            if folder := os.environ.get("PALATE_SCREENSHOTS"):
                time.sleep(0.6)
                self.resize(width, min(self.run("return document.body.scrollHeight") + 40, 6000))
                time.sleep(0.6)
                self.driver.save_screenshot(f"{folder}/{page}-{self.name}-{width}.png")
        self.resize(390)
        fetched = self.run("return performance.getEntriesByType('resource').map((one) => one.name)")
        origin = self.run("return location.origin")
        assert [url for url in fetched if not url.startswith((origin, "data:"))] == []
        assert self.errors == []
