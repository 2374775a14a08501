"""Uses a preview in headless Chromium, which can reach no other name than the preview's.

Usage: browser.py JOURNEY URL

    greeting    sends the sample Node project's form, and prints the greeting that follows
    editor      opens notes.txt in code-server, types at its start, and saves it
"""

import sys

from selenium.common import TimeoutException
from selenium.webdriver import ActionChains, Chrome, ChromeOptions
from selenium.webdriver.chrome.service import Service
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys
from selenium.webdriver.remote.webelement import WebElement
from selenium.webdriver.support.expected_conditions import element_to_be_clickable
from selenium.webdriver.support.wait import WebDriverWait

PATIENCE = 120


def find(browser: Chrome, selector: str) -> WebElement:
    is_there = element_to_be_clickable((By.CSS_SELECTOR, selector))
    return WebDriverWait(browser, PATIENCE).until(is_there)


def greeting(browser: Chrome) -> None:
    find(browser, "input").send_keys("reader", Keys.ENTER)
    print(find(browser, "h1.greeted").text)


def editor(browser: Chrome) -> None:
    find(browser, ".explorer-folders-view [aria-label^='notes.txt']").click()
    find(browser, ".editor-instance .view-line").click()
    ActionChains(browser).send_keys(Keys.HOME, "edited ").perform()
    find(browser, ".tab.dirty")
    ActionChains(browser).key_down(Keys.CONTROL).send_keys("s").key_up(Keys.CONTROL).perform()
    find(browser, ".tab.active:not(.dirty)")


def main(journey: str, url: str) -> None:
    options = ChromeOptions()
    for flag in [
        "--headless=new",
        "--no-sandbox",
        "--no-proxy-server",
        "--window-size=1400,900",
        "--host-resolver-rules=MAP *.localhost 127.0.0.1, MAP * ~NOTFOUND",
    ]:
        options.add_argument(flag)
    with Chrome(service=Service("/usr/bin/chromedriver"), options=options) as browser:
        browser.get(url)
        try:
            {"greeting": greeting, "editor": editor}[journey](browser)
        except TimeoutException:
            text = browser.find_element(By.TAG_NAME, "body").text
            sys.exit(f"the page shows {text!r}, and has logged {browser.get_log('browser')}")


if __name__ == "__main__":
    main(*sys.argv[1:])
