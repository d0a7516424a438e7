"""Headless Chromium, driven through its DevTools protocol on a pair of pipes. It can resolve no name.

with Browser() as browser:
    browser.open("http://127.0.0.1:8080/ui")
    assert browser.run("document.title") == "llm-cluster"
"""

import json
import os
import select
import shutil
import signal
import subprocess
import tempfile

from harness import TIMEOUT, wait_for

CHROMIUM = shutil.which("chromium")
FLAGS = [
    "--headless",
    "--remote-debugging-pipe",
    "--no-sandbox",  # which neither root nor a container can have. It sees only our own page
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--no-first-run",
    "--log-level=3",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-extensions",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
NO_BUS = {"DBUS_SYSTEM_BUS_ADDRESS": "disabled:", "DBUS_SESSION_BUS_ADDRESS": "disabled:"}


class Browser:
    def __enter__(self):
        self.home = tempfile.mkdtemp(prefix="llm-test-", dir="/tmp")
        self.events, self.unread, self.last_id, self.session = [], b"", 0, {}
        # Chromium takes commands on descriptor 3, and answers on 4.
        command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >&2', "sh", CHROMIUM, *FLAGS]
        self.process = subprocess.Popen(
            [*command, f"--user-data-dir={self.home}", "about:blank"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            env={"PATH": os.environ["PATH"], "HOME": self.home, "TMPDIR": self.home} | NO_BUS,
            start_new_session=True,
        )
        return self

    def __exit__(self, *_):
        with self.process:
            os.killpg(self.process.pid, signal.SIGKILL)
        shutil.rmtree(self.home, ignore_errors=True)

    def _receive(self):
        while b"\0" not in self.unread:
            assert select.select([self.process.stdout], [], [], TIMEOUT)[0], "Chromium does not answer"
            piece = self.process.stdout.read(1 << 20)
            assert piece, "Chromium has ended"
            self.unread += piece
        message, self.unread = self.unread.split(b"\0", 1)
        return json.loads(message)

    def call(self, method, **parameters):
        self.last_id += 1
        command = {"id": self.last_id, "method": method, "params": parameters} | self.session
        self.process.stdin.write(json.dumps(command).encode() + b"\0")
        while (message := self._receive()).get("id") != self.last_id:
            self.events.append(message)
        assert "result" in message, message
        return message["result"]

    def open(self, url):
        def find_tab():
            return next(
                (t for t in self.call("Target.getTargets")["targetInfos"] if t["type"] == "page"), None
            )

        tab = wait_for(find_tab, "a tab")["targetId"]
        self.session = self.call("Target.attachToTarget", targetId=tab, flatten=True)
        for domain in ("Network", "Runtime", "Log"):
            self.call(f"{domain}.enable")
        self.call("Page.navigate", url=url)
        self.wait_until(f"location.href == {json.dumps(url)} && document.readyState == 'complete'")

    def run(self, expression):
        result = self.call("Runtime.evaluate", expression=expression, returnByValue=True)
        assert "exceptionDetails" not in result, result
        return result["result"].get("value")

    def wait_until(self, expression):
        return wait_for(lambda: self.run(expression), expression)

    def texts(self, selector):
        """Of the elements that match, and are shown."""
        found = f"[...document.querySelectorAll({json.dumps(selector)})]"
        return self.run(f"{found}.filter(node => node.checkVisibility()).map(node => node.textContent)")

    def wait_for_texts(self, selector, texts):
        wait_for(lambda: self.texts(selector) == texts, f"{selector} to show {texts}")

    def click(self, selector):
        self.run(f"document.querySelector({json.dumps(selector)}).click()")

    def fill(self, selector, text):
        self.run(f"document.querySelector({json.dumps(selector)}).value = {json.dumps(text)}")

    def seen(self, method):
        """The parameters of each such event so far."""
        return [event["params"] for event in self.events if event.get("method") == method]
