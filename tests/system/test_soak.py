"""A short run of bench/soak.py."""

import sys

from harness import BIN, ROOT, SANITIZE, TINY, Process, flags


def test_no_answer_is_lost_or_changed_while_replicas_are_killed_scaled_and_upgraded():
    """So short a run leaves caches filling, and a sanitizer holds on to what is freed."""
    options = {
        "seconds": 15,
        "kill_every": 7,
        "change_every": 2,
        "clients": 50,
        "cases": 24,
        "growth": 4096 if SANITIZE else 16,
    }
    command = [sys.executable, ROOT / "bench/soak.py", TINY, *flags(program=BIN / "llm-cluster", **options)]
    result = Process(command).wait(600, linger=10)
    assert result.status == 0, result.stdout + result.stderr
    assert min(result.json[key] for key in ("answers", "abandoned", "kills", "failovers")) > 0, result.stdout
    assert result.json["scalings"] + result.json["upgrades"] >= 2, result.stdout
