"""The console in real Chromium, over a real daemon. `make test-console` runs this."""

import re
import sys

import pytest
from browser import PHONE, Page, chromium
from harness import Running
from selenium.webdriver.common.keys import Keys
from service import Daemon

from lab.network import ALLOWED, DENIED

ECHO = f"{DENIED.v4}:7"
CHANGING_BUTTONS = "#grant, #lock, #lift, button.grant, button.revoke, .request .buttons button"
OVERFLOWING = """return [...document.querySelectorAll("body *")]
    .filter(node => node.matches("button, input, select, code, h1, dd") && node.checkVisibility())
    .filter(node => node.getBoundingClientRect().right > innerWidth).map(node => node.outerHTML)"""
RECORD_NOTIFICATIONS = """window.notified = [];
    window.Notification = class extends Notification {
        constructor(title, options) { super(title, options); notified.push(this.body); }
    };"""


@pytest.fixture(scope="module")
def driver(world):
    with chromium() as driver:
        yield driver


@pytest.fixture
def daemon(own_postern):
    with Daemon(own_postern) as daemon:
        yield daemon


@pytest.fixture
def console(driver, daemon):
    """`console(*options)` starts `postern ui`, and returns its page once that is live."""
    page, servers = Page(driver), []

    def start(*options, **how):
        page.server = daemon.postern._spawn(Running, ["ui", *options])
        servers.append(page.server)
        page.open(page.server.readline(), **how)
        page.see("#connection", "Live")
        page.point_at(".brand")
        return page

    yield start
    errors = page.errors()
    driver.get("about:blank")
    for server in servers:
        server.process.terminate()
    assert errors == []


@pytest.fixture
def box(daemon):
    """`box(name, *options)` is a live sandbox that may reach ALLOWED."""
    def start(name, *options, **how):
        return daemon.postern.sandbox(allow=[f"{ALLOWED.v4}:7"],
                                      options=["--name", name, *options], **how)
    return start


@pytest.fixture
def attached(daemon, workload):
    """As `box`, by `attach`, which takes labels."""
    def start(name, *options, **how):
        target = workload()
        target.name, probe = name, target.probe(**how)
        target.attach(allow=[f"{ALLOWED.v4}:7"], options=options)
        return probe
    return start


@pytest.fixture
def asker(daemon, tmp_path):
    """`asker(name)` is a shell under --ask. Send it curl's arguments, and read the answer."""
    def start(name):
        (tmp_path / "policy.yaml").write_text("# Kept.\nallow:\n  - allowed.test\n")
        return daemon.postern.start(
            "sh", "-fc", "while read -r words; do curl -s $words || echo failed; done",
            policy=tmp_path / "policy.yaml", options=["--ask", "--name", name])
    return start


def open_sandbox(page, name):
    page.click(".sandbox", name)
    page.see("#title", name)


def test_a_denial_becomes_a_grant_and_the_grant_is_revoked(console, box, wire):
    web = box("web")
    page = console()
    open_sandbox(page, "web")
    assert web.tcp(DENIED.v4) == "EPERM"
    page.see(".event", f"deny {ECHO} no rule lists the address")
    assert wire.packets(DENIED.v4) == []

    page.click(".denial", ECHO, "button.grant")
    page.click("#grant-dialog input[name=reason]")
    page.press("a trial", Keys.ENTER)
    assert f"+ grant {ECHO}" in page.see(".toast", "Granted to web for 10m")
    assert web.tcp(DENIED.v4) == "ok"
    page.see(".denial", "allowed now")
    page.see(".destination", ECHO)
    assert "a trial" in page.see(".rule.grant", "1 hit")
    left = page.see(".countdown")
    assert re.fullmatch(r"(10:00|9:\d\d) left", left)
    page.until(lambda: page.texts(".countdown") != [left], "the grant to count down")

    page.click(".rule.grant", ECHO, "button.revoke")
    assert ECHO in page.see(".toast", "Revoked from web")
    assert web.tcp(DENIED.v4) == "EPERM"
    page.see_exactly(".rule.grant", [])


def test_a_grant_that_the_daemon_refuses_says_why(console, box):
    box("web", "--deny", "denied.test")
    page = console()
    open_sandbox(page, "web")
    page.click("#explain-destination")
    page.press("denied.test:443", Keys.ENTER)
    page.see("#explanation", "a deny rule covers it")
    page.click("#grant")
    page.press("denied.test", Keys.ENTER)
    page.see("#grant-error", "overrides it")


def test_a_lockdown_says_what_it_cut_and_can_be_lifted(console, box):
    web = box("web")
    assert web.eval(f"held = connect({ALLOWED.v4!r}); echo(held)") == "ok"
    page = console()
    open_sandbox(page, "web")
    page.click("#lock")
    page.click("#lock-submit")
    assert "1 connection cut" in page.see(".toast", "Locked down web")
    page.see(".sandbox", "locked down")
    assert web.tcp(ALLOWED.v4) == "EPERM"
    page.click("#lift")
    page.see(".toast", "applies again")
    assert web.tcp(ALLOWED.v4) == "ok"


def test_an_approval_lets_the_waiting_command_finish(console, asker, web):
    page = console()
    page.driver.execute_cdp_cmd("Browser.grantPermissions", {"permissions": ["notifications"]})
    page.script(RECORD_NOTIFICATIONS)
    agent = asker("agent")
    agent.send("https://denied.test/")
    assert "agent curl[" in page.see(".request", "denied.test")
    assert page.driver.title == "(1) Postern"
    assert page.script("return notified")[0].startswith("agent asks for denied.test")
    assert web.requests() == []

    page.click(".request", "denied.test", "button.allow")
    assert agent.readline() == "hello from denied.test"
    assert "denied.test" in page.see(".toast", "Allowed in agent for 10m")
    page.point_at(".brand")
    page.see_exactly("#waiting", [])
    assert page.driver.title == "Postern"


def test_a_request_is_saved_and_another_refused_and_no_row_moves(console, asker, web, tmp_path):
    first, second = asker("first"), asker("second")
    page = console()
    first.send("https://denied.test/")
    page.see(".request", "denied.test")
    second.send("https://v4.test/")
    page.see(".request", "v4.test")

    page.click(".request", "denied.test", "button.refuse")
    assert first.readline() == "failed"
    page.see("#waiting-title", "1 request is waiting")
    page.see(".request:first-child", "Refused")

    page.click(".request", "v4.test", "button.save")
    assert second.readline() == "hello from v4.test"
    page.see(".toast", f"Saved in {tmp_path}/policy.yaml")
    assert "v4.test" in (tmp_path / "policy.yaml").read_text()
    assert [request.host for request in web.requests()] == ["v4.test"]


def test_one_sandboxs_requests_do_not_bury_anothers(console, asker):
    noisy, quiet = asker("noisy"), asker("quiet")
    page = console()
    noisy.send("https://n[1-5].cdn.test/ --parallel --parallel-immediate")
    page.see("#waiting-title", "5 requests")
    quiet.send("https://denied.test/")
    page.see(".request:nth-child(2)", "denied.test")
    for each in noisy, quiet:
        each.process.terminate()


def test_stored_and_live_events_are_each_counted_once(console, box):
    web = box("web")
    for _ in range(3):
        assert web.tcp(DENIED.v4) == "EPERM"
    assert web.tcp(ALLOWED.v4) == "ok"
    page = console()
    page.see_exactly("#total-denied, #total-allowed", ["1", "3"])
    open_sandbox(page, "web")
    for _ in range(2):
        assert web.tcp(DENIED.v4) == "EPERM"
    page.see_exactly("#total-denied", ["5"])
    assert page.script("return document.querySelector('.sparkline .denied').getBBox().height") > 0

    web.finish()
    page.see("#badges", "ended")
    page.click("#ranges button", "7d")
    page.driver.refresh()
    page.see("#title", "web")
    page.see(".denial", "×5")
    assert not page.see(".destination .figure").startswith("0 ")
    assert page.texts(CHANGING_BUTTONS) == []


def test_the_list_is_searched_and_filtered_and_shows_coverage(console, attached):
    page = console()
    page.see("#no-sandboxes", "postern run")
    attached("api", "--label", "team=shop")
    attached("cart", "--label", "team=shop", "--audit")
    attached("legacy", "--label", "team=infra", user=None)
    page.see_exactly(".sandbox .name", ["legacy", "api", "cart"])
    open_sandbox(page, "legacy")
    page.see(".sandbox", "partial coverage")
    page.see("#notes", "CAP_")

    page.click("#label-menu option", "team=shop (2)")
    page.see_exactly(".sandbox .name", ["api", "cart"])
    page.click("#search")
    page.press("AUDIT")
    page.see_exactly(".sandbox .name", ["cart"])
    page.press("x")
    page.click("#clear-filters")
    page.see_exactly("#list-count", ["3"])


def test_a_long_list_has_only_the_rows_in_view(console, daemon, workload):
    for number in range(80):
        daemon.call("POST", "/sandboxes", {
            "name": f"job-{number}", "targets": [{"cgroup": str(workload().path)}]})
    page = console()
    page.see_exactly("#list-count", ["80"])
    assert len(page.texts(".sandbox")) < 40
    page.press("j", Keys.END, Keys.ENTER)
    page.see("#title", "job-79")
    assert page.texts(".sandbox .name")[-1] == "job-79"


def test_hostile_text_stays_text(console, attached):
    name = "<img src=x onerror=alert(1)>\u202egpj"
    evil = attached(name, "--label", "__proto__=<script>alert(2)</script>\x1b[2J\u200b")
    evil.eval(r"open('/proc/self/comm', 'wb').write(b'<b>\n\xe2\x80\xae\xff</b>')")
    assert evil.tcp(DENIED.v4) == "EPERM"
    evil.eval(r"""connect("192.0.2.53", 53, socket.SOCK_DGRAM).send(
        b"\0\1\1\0\0\1\0\0\0\0\0\0\x0a<i>\n\"'</i>\4test\0\0\1\0\1")""")

    page = console()
    shown = r"<img src=x onerror=alert(1)>\u{202e}gpj"
    page.see(".event", r"\060i\062")
    open_sandbox(page, shown)
    page.see("#labels", r"__proto__=<script>alert(2)</script>\x1b[2J\u{200b}")
    page.see(".event", r"<b>\x0a\u{202e}")
    page.click(".denial", ECHO, "button.grant")
    page.see("#grant-title", shown)
    page.click("#grant-submit")
    page.see(".toast", shown)
    assert page.script("return document.querySelector('body :is(script, b, img:not([alt]))')") \
        is None
    assert not re.search("[\x1b\u200b\u202e]", page.script("return document.body.textContent"))


def test_read_only_shows_all_and_offers_no_change(console, box, daemon):
    web = box("web", "--ask")
    daemon.change("web", "grant", {"entry": "v4.test", "for": "1h"})
    assert web.tcp(DENIED.v4) == "EPERM"
    web.eval("import subprocess; curl = subprocess.Popen(['curl', '-s', 'https://denied.test/'])")
    for options, buttons in [((), 6), (("--read-only",), 0)]:
        page = console(*options)
        open_sandbox(page, "web")
        for selector in ".request", ".denial", ".rule.grant":
            page.see(selector)
        assert len(page.texts(CHANGING_BUTTONS)) == buttons
        assert page.texts("#read-only") == ["read-only"] * len(options)


def test_it_says_when_the_daemon_or_the_console_is_gone(console, attached, daemon):
    web = attached("web")  # a `run` would start a new daemon
    page = console()
    open_sandbox(page, "web")
    page.see("#lock")
    daemon.kill()
    page.see("#outage", "No daemon is running")
    assert page.texts(CHANGING_BUTTONS) == []
    assert page.texts(".sandbox .name") == ["web"]
    assert web.tcp(DENIED.v4) == "EPERM"
    page.click("#ranges button", "1h")
    page.see("#caveat", "Nothing is counted yet")
    assert page.texts("#denials-empty") == []

    daemon.start()
    page.see(".denial", ECHO)
    assert page.texts("#outage") == []
    page.server.process.terminate()
    page.see("#outage", "Run postern ui again")


def test_the_keyboard_alone_grants_and_approves(console, box, asker):
    web, agent = box("web"), asker("agent")
    assert web.tcp(DENIED.v4) == "EPERM"
    page = console()
    page.see_exactly(".sandbox .name", ["agent", "web"])
    page.press("/", "web", Keys.ENTER, Keys.ENTER)
    page.see(".rule")
    page.see("button.grant")
    for _ in range(20):
        if not page.has_focus("button.grant"):
            page.press(Keys.TAB)
    page.press(Keys.ENTER, Keys.ENTER)
    page.see(".toast", "Granted to web")
    assert web.tcp(DENIED.v4) == "ok"
    page.press(Keys.ESCAPE)
    page.see("#title", "All sandboxes")

    agent.send("https://denied.test/")
    page.see("button.allow[aria-disabled=false]")
    page.press("w", Keys.TAB, Keys.TAB, Keys.ENTER)
    assert agent.readline() == "hello from denied.test"


def test_a_phone_shows_one_pane_at_a_time_and_nothing_overflows(console, attached):
    web = attached("w" * 120, "--ask", "--label", f"long={'x' * 200}")
    assert web.tcp(DENIED.v4) == "EPERM"
    web.eval(f"import subprocess; subprocess.Popen(['curl', '-s', 'https://{'n' * 60}.cdn.test/'])")
    page = console(size=PHONE)
    page.see(".request")
    page.see(".sandbox")
    assert page.texts("main") == [] and page.script(OVERFLOWING) == []
    page.click(".sandbox")
    page.see(".denial")
    page.see(".rule")
    assert page.texts("nav") == [] and page.script(OVERFLOWING) == []
    page.driver.back()
    page.see(".sandbox")


def test_it_follows_the_systems_theme_until_it_is_switched(console):
    def is_dark():
        colour = page.script("return getComputedStyle(document.body).backgroundColor")
        return int(re.search(r"\d+", colour)[0]) < 128

    page = console()
    for scheme in "light", "dark":
        page.driver.execute_cdp_cmd("Emulation.setEmulatedMedia", {
            "features": [{"name": "prefers-color-scheme", "value": scheme}]})
        assert is_dark() == (scheme == "dark")
    page.click("#theme")
    page.driver.refresh()
    assert not is_dark()


def test_the_demo_is_reached_from_outside_its_lab(driver):
    demo = Running([sys.executable, "-m", "lab.demo_ui", "--minutes=2"])
    try:
        link = next(line for line in iter(demo.process.stdout.readline, b"") if b"http" in line)
        page = Page(driver)
        page.open(link.decode().strip())
        page.see(".sandbox", "locked down")
        page.see(".sandbox", "partial coverage")
        page.see(".destination", ".test:443")
        open_sandbox(page, "agent-checkout")
        page.click("button.revoke")
        page.see(".toast", "Revoked")
    finally:
        driver.get("about:blank")
        demo.process.terminate()
        print(demo.stop())
