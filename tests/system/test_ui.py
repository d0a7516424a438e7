"""The page at /ui, in a browser, in front of replicas that repeat their prompt."""

import shutil
import signal

import pytest
from browser import CHROMIUM, Browser
from harness import TINY, wait_for
from web import Site

KEY = "the-key-of-this-test"
NAME = '<img src=x onerror="window.hacked=1">\'&amp;'
ANSWER = "</p><script>window.hacked=1</script><img src=x onerror=window.hacked=1> &lt; é"


@pytest.mark.skipif(not CHROMIUM, reason="needs Chromium, which deploy/packages.sh test installs")
def test_the_page_needs_the_key_and_shows_hostile_text_as_text(tmp_path):
    model = shutil.copytree(TINY, tmp_path / "model")
    (model / "chat_template.jinja").write_text("{{ messages[-1].content }}")
    site = Site(None, coordinator={"api_key": KEY})
    with site, Browser() as browser:
        echo = site.add_echo("--model", model, "--served-name", NAME, "--hold", "--pause-at", 200)
        assert "default-src 'none'" in site.get("/ui").headers["Content-Security-Policy"]
        assert site.get("/ui/state").status == 401

        browser.open(f"{site.url}/ui")
        browser.wait_for_texts("#health", ["locked"])
        browser.fill("#key", "wrong")
        browser.click("#door button")
        browser.wait_for_texts("#door-problem", ["The server does not take that key."])
        browser.fill("#key", KEY)
        browser.click("#door button")
        browser.wait_for_texts(".replica .pill", ["loading 50%"])
        echo.signal(signal.SIGUSR1)
        browser.wait_for_texts(".replica .pill", ["ready"])
        (replica,) = site.status()["replicas"]
        assert browser.texts(".model h2") == [NAME] == [browser.run("document.querySelector('#model').value")]
        assert browser.texts(".host h3") == [rank["host"] for rank in replica["ranks"]]
        assert (len(browser.texts(".rank")), len(browser.texts(".chart"))) == (len(replica["ranks"]), 4)

        # The replica pauses after 200 tokens, so this answer is still streaming when it is looked at.
        browser.fill("#message", f"<think>{NAME}</think>{ANSWER}")
        browser.click("#send")
        wait_for(lambda: browser.texts(".answered .text")[0].startswith(ANSWER), "the answer")
        browser.click(".answered summary")
        assert browser.texts(".thoughts") == [NAME]
        browser.click("#stop")
        browser.wait_for_texts(".answered .note", ["stopped"])
        wait_for(lambda: site.metrics()['llm_requests_total{outcome="cancelled"}'] == 1, "the cancellation")

        assert browser.run("[window.hacked, document.querySelector('img, body script')]") == [None, None]
        assert browser.seen("Runtime.exceptionThrown") == []
        assert [
            entry for entry in browser.seen("Log.entryAdded") if entry["entry"]["source"] == "security"
        ] == []
        urls = {event["request"]["url"] for event in browser.seen("Network.requestWillBeSent")}
        paths = {url.removeprefix(site.url) for url in urls if not url.startswith("data:")}
        assert paths == {"/ui", "/ui/page.css", "/ui/page.js", "/ui/state", "/v1/chat/completions"}
        site.replicas.pop().close()
