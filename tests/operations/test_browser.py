import os
import shutil

import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By

from tests.operations.test_secrets import MARKUP
from tests.operations.watching import PASSWORD, USER
from tests.rig import eventually

pytestmark = pytest.mark.ci

_QUIET = "disable-gpu disable-quic no-first-run disable-background-networking disable-component-update disable-sync"


def chromium(profile):
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium") or shutil.which("chromium-browser")
    for flag in ["headless", "window-size=1720,950", f"user-data-dir={profile}", *_QUIET.split()]:
        options.add_argument(f"--{flag}")
    if os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    return webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver")))


def log_in(browser, flower):
    browser.get(flower.url.replace("//", f"//{USER}:{PASSWORD}@"))


def test_an_operator_logs_in_finds_calls_and_revokes_one(watched, tmp_path):
    client, flower = watched.client, watched.flower
    calls = {
        "SUCCESS": client.call("echo", {"value": MARKUP}),
        "FAILURE": client.call("misbehave", {"how": "raise"}),
        "RETRY": client.submit("flaky", {"failures": 1, "how": "rate_limit", "retry_after": 300}),
        "STARTED": client.submit("nap", {"seconds": 29}),
    }
    for state, call in calls.items():
        flower.row(call.id, state)

    with chromium(tmp_path) as browser:
        browser.get(f"{flower.url}/task/{calls['SUCCESS'].id}")
        assert "echo" not in browser.page_source

        log_in(browser, flower)
        browser.get(f"{flower.url}/tasks")
        for state, call in calls.items():
            (row,) = eventually(lambda id=call.id: browser.find_elements(By.ID, id))
            assert row.text.split()[0] == call.tool
            assert state in row.text
        assert "<img src=x" in browser.find_element(By.ID, calls["SUCCESS"].id).text
        assert not browser.find_elements(By.CSS_SELECTOR, "#tasks-table img")

        for state, button in (("STARTED", "task-terminate"), ("RETRY", "task-revoke")):
            id = calls[state].id
            browser.get(f"{flower.url}/task/{id}")
            browser.find_element(By.ID, button).click()
            assert client.wait(id, 20).error.type == "cancelled"
            flower.row(id, "REVOKED")
