"""A cluster that serves HTTP on a loopback port of its own, and a plain client for it.

with Site(TINY, n=2) as site:
    text = site.post("/generate", {"inputs": "Once"}).json["generated_text"]
with echo_site("--step-ms", 5) as site:  # answers by repeating the prompt: see unit/fake_replica.c
    events = site.post("/generate_stream", {"inputs": "Once"}).events
"""

import contextlib
import http.client
import json
import re
import socket
from dataclasses import dataclass

from harness import BUILD, FIXTURES, TIMEOUT, TINY, Cluster, Process

GOLDEN = json.loads((FIXTURES / "tiny.json").read_text())
STORY = GOLDEN["greedy"][0]  # transformers' answer, which ends by itself
FAILING_ID, EOS_ID = 4998, 4999  # as in unit/fake_replica.h


def hold_port(host="127.0.0.1"):
    """A free port, which only a socket with SO_REUSEADDR can share while the result is open."""
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind((host, 0))
    return holder


def address(holder):
    return "{}:{}".format(*holder.getsockname())


def parse_events(text):
    """Every event must be one line of data."""
    *events, rest = text.split("\n\n")
    assert rest == ""
    assert all(event.startswith("data: ") and len(event.splitlines()) == 1 for event in events)
    return ["[DONE]" if event == "data: [DONE]" else json.loads(event[6:]) for event in events]


@dataclass
class Reply:
    status: int
    headers: http.client.HTTPMessage
    text: str

    @property
    def json(self):
        assert (self.status, self.headers["Content-Type"]) == (200, "application/json"), self.text
        return json.loads(self.text)

    @property
    def events(self):
        assert (self.status, self.headers["Content-Type"]) == (200, "text/event-stream"), self.text
        return parse_events(self.text)

    def tgi_error(self, status, kind):
        """Checks the error's form, and returns its message."""
        body = json.loads(self.text)
        assert (self.status, set(body), body.get("error_type")) == (status, {"error", "error_type"}, kind), (
            body
        )
        return body["error"]

    def openai_error(self, status):
        assert self.status == status, self.text
        error = json.loads(self.text)["error"]
        assert set(error) == {"message", "type", "param", "code"}
        return error["message"]


def read_reply(connection):
    response = connection.getresponse()
    return Reply(response.status, response.headers, response.read().decode())


class Client:
    """Of a loopback port. With `tls`, an ssl.SSLContext, it speaks HTTPS."""

    def __init__(self, port, tls=None):
        self.port, self.tls = port, tls
        self.url = f"http://127.0.0.1:{port}"

    def connect(self):
        if self.tls:
            connection = http.client.HTTPSConnection(
                "127.0.0.1", self.port, timeout=TIMEOUT, context=self.tls
            )
        else:
            connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=TIMEOUT)
        connection.connect()
        return connection

    def send(self, method, path, body=None, headers=None):
        """Returns the connection without waiting for the reply. A dict or list goes as JSON."""
        connection = self.connect()
        connection.request(
            method, path, json.dumps(body) if isinstance(body, dict | list) else body, headers or {}
        )
        return connection

    def request(self, *request, **options):
        with contextlib.closing(self.send(*request, **options)) as connection:
            return read_reply(connection)

    def get(self, path, **options):
        return self.request("GET", path, **options)

    def post(self, path, body, **options):
        return self.request("POST", path, body, **options)

    def metrics(self):
        lines = self.get("/metrics").text.splitlines()
        return {line.rpartition(" ")[0]: float(line.rpartition(" ")[2]) for line in lines if line[0] != "#"}


class Site(Cluster, Client):
    def __init__(self, model, n=1, coordinator=None, tls=None, **settings):
        self.holder = hold_port()
        Client.__init__(self, self.holder.getsockname()[1], tls)
        Cluster.__init__(self, model, n, {"http": address(self.holder)} | (coordinator or {}), **settings)

    def add_echo(self, *words):
        command = [BUILD / "tests/bin/fake_replica", "--coordinator", self.endpoint, "--model", TINY, *words]
        self.replicas.append(Process(command))
        return self.replicas[-1]

    def last_submit(self):
        """What the echoing replica was last asked to sample with."""
        return dict(re.findall(r"(\w+)=(\S+)", self.echo.stdout.rpartition("submit")[2]))

    def close(self):
        self.holder.close()
        super().close()


@contextlib.contextmanager
def echo_site(*words, tls=None, **coordinator):
    site = Site(None, coordinator=coordinator, tls=tls)
    site.echo = site.add_echo(*words)
    with site:
        yield site
        site.replicas.clear()
        site.echo.close()
