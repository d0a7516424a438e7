"""Conversations through a real cluster. unit/test_chat.c holds the templates to transformers."""

import json
import os
import pty
import shutil
import signal
import subprocess

import pytest
from harness import BIN, TIMEOUT, TINY, Cluster, cli, refusal, wait_for

TEMPLATE = """{{ bos_token }}{% for message in messages %}
{% if message.content == 'boom' %}{{ raise_exception('No explosions') }}{% endif %}
{{ message.role }}: {{ message.content }}
{% endfor %}
{{ opening | default('Once') }}"""


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = shutil.copytree(TINY, tmp_path_factory.mktemp("chat") / "model")
    (folder / "chat_template.jinja").write_bytes(TEMPLATE.replace("\n", "\r\n").encode("utf-8-sig"))
    return folder


@pytest.fixture(scope="module")
def cluster(model):
    with Cluster(model) as running:
        yield running


def answer_to(cluster, prompt):
    return cluster.generate([{"prompt": prompt}], max_tokens=4)[0]


def test_messages_give_the_answer_of_their_prompt(cluster):
    messages = [{"role": "user", "content": "{{ 7 * 7 }}"}]
    requests = [{"messages": messages}, {"messages": messages, "chat_template_kwargs": {"opening": "The"}}]
    assert cluster.generate(requests, max_tokens=4) == [
        answer_to(cluster, "user: {{ 7 * 7 }}\nOnce"),
        answer_to(cluster, "user: {{ 7 * 7 }}\nThe"),
    ]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ({"messages": [{"role": "user", "content": "boom"}]}, "No explosions"),
        ({"messages": "Hello"}, '"messages" must be a list'),
        ({"messages": [], "prompt": "a"}, "exactly one of"),
        ({"prompt": "a", "tools": []}, '"tools" applies only to "messages"'),
        ({"mesages": []}, "Did you mean messages?"),
    ],
)
def test_a_bad_conversation(cluster, line, message):
    assert message in refusal("generate", input="-", stdin=json.dumps(line), coordinator=cluster.endpoint)


def test_chat_remembers_until_it_is_cleared(cluster):
    typed = "\ufeffHi\r\n\r\nGo \\\r\non\r\n/clear\r\nHi\r\n/exit\r\nunread"
    options = {"coordinator": cluster.endpoint, "system": "Rhyme", "max_tokens": 4, "json": True}
    first, second, third = cli("chat", stdin=typed, **options).lines
    opening = "system: Rhyme\nuser: Hi\n"
    assert first == third == answer_to(cluster, opening + "Once")
    assert second == answer_to(cluster, f"{opening}assistant: {first['text']}\nuser: Go \non\nOnce")


def test_chat_starts_a_cluster_for_a_model(model, cluster):
    result = cli("chat", model, n=2, stdin="Hi", max_tokens=4)
    assert result.stdout == answer_to(cluster, "user: Hi\nOnce")["text"] + "\n"
    assert "--coordinator does not apply" in refusal("chat", model, coordinator=cluster.endpoint)
    assert "--ranks does not apply" in refusal("chat", n=2, coordinator=cluster.endpoint)


def test_a_failed_turn_ends_a_script(cluster):
    assert "No explosions" in refusal("chat", stdin="boom\nHi\n", coordinator=cluster.endpoint)


def test_chat_does_not_cut_a_message_at_a_nul(cluster):
    assert "Save it as UTF-8" in refusal("chat", stdin="H\0i\0\n", coordinator=cluster.endpoint)


def test_a_terminal_outlives_a_failed_turn_and_ctrl_c(model, tmp_path):
    keyboard, terminal = pty.openpty()
    out, log = tmp_path / "out", tmp_path / "log"
    patient = {"silence_timeout": TIMEOUT}  # with the worker, which is stopped for a while
    with Cluster(model, coordinator=patient) as cluster, out.open("w") as stdout, log.open("w") as stderr:
        command = [BIN / "llm-cluster", "chat", "--coordinator", cluster.endpoint, "--max-tokens=4", "--json"]
        chat = subprocess.Popen(command, stdin=terminal, stdout=stdout, stderr=stderr)
        worker = cluster.status()["replicas"][0]["ranks"][0]["pid"]
        try:
            os.write(keyboard, b"boom\n")
            wait_for(lambda: "No explosions" in log.read_text(), "the refusal")
            os.kill(worker, signal.SIGSTOP)  # so that the answer is still due at Ctrl-C
            os.write(keyboard, b"Hi\n")
            wait_for(lambda: cluster.status()["replicas"][0]["active_requests"], "the request")
            chat.send_signal(signal.SIGINT)
            wait_for(lambda: "cancelled" in out.read_text(), "the cancellation")
            os.kill(worker, signal.SIGCONT)
            os.write(keyboard, b"Again\n\x04")
            assert chat.wait(60) == 0, log.read_text()
        finally:
            chat.kill()
            os.close(keyboard)
            os.close(terminal)
        last = json.loads(out.read_text().splitlines()[-1])
        assert last == answer_to(cluster, "user: Hi\nassistant: \nuser: Again\nOnce")
