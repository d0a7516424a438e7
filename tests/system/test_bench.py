"""The scripts in bench/, on the tiny model and a peer that always gives the same figures."""

import json
import re
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from harness import BUILD, ROOT, SANITIZE, TINY, Process, flags

PEER = """#!/bin/sh
case "$*" in
--help) echo --n-depth ;;
*-npl*) printf '| B | S_TG t/s |\\n|---|---|\\n| 16 | 50 |\\n' ;;
*"-d 100"*) printf '[\\n{"avg_ts": 40}]' ;;
*) printf '[\\n{"avg_ts": 10}, {"avg_ts": 20}, {"avg_ts": 30}]' ;;
esac
"""


@pytest.mark.skipif(bool(SANITIZE), reason="sanitizers make it slow")
@pytest.mark.skipif("avx2" not in Path("/proc/cpuinfo").read_text(), reason="its limits are those of x86")
def test_the_table_the_json_and_the_chart_agree(tmp_path):
    (tmp_path / "peer").write_text(PEER)
    (tmp_path / "peer").chmod(0o755)
    peers = [
        word for case in ("int8", "batch", "file") for word in ("--peer", "a<b", case, tmp_path / "peer")
    ]
    files = {"json": tmp_path / "figures.json", "chart": tmp_path / "chart.svg"}
    options = flags(build=BUILD, rounds=1, prompt_tokens=32, new_tokens=8, depth=100, **files)
    cases = ["int8", "depth", "batch", "tensor", "pipeline", "crowd", "transports", "overhead", "start"]
    cases += ["length", "file", "--stored", "file", TINY]
    compare = [sys.executable, "-B", ROOT / "bench/compare.py"]
    result = Process([*compare, TINY, *options, *peers, "--cases", *cases]).wait()
    assert result.status == 0, result.stderr
    rows = json.loads(files["json"].read_text())["rows"]
    labels = [element.text for element in ElementTree.parse(files["chart"]).iter()]
    peer = {"int8 prefill": 20, "int8 decode": 30, "int8 decode at 100": 40, "int8 decode, 16 requests": 50}
    peer["file, decode"] = 30
    for name, speed in peer.items():
        ratio = rows[name]["values"]["llm-cluster"][0] / speed
        assert re.search(rf"\| {name} \|.* a<b: {speed} \| {ratio:.2f} \|", result.stdout)
        assert f"{speed}.0 a<b" in labels


@pytest.mark.skipif(bool(SANITIZE), reason="sanitizers make it slow")
def test_speculation_is_compared_with_plain_decode(tmp_path):
    request = {"prompt": "Once upon a time there was a fox. " * 8, "max_tokens": 40, "ignore_eos": True}
    (tmp_path / "editing.jsonl").write_text(json.dumps(request))
    options = flags(build=BUILD, rounds=1, threads=1, prompts=tmp_path, json=tmp_path / "figures.json")
    script = [sys.executable, "-B", ROOT / "bench/speculation.py"]
    result = Process([*script, TINY, *options, "--cases", "editing"]).wait()
    assert result.status == 0, result.stderr
    pair = json.loads((tmp_path / "figures.json").read_text())["pairs"]["editing"]["llm-cluster"]
    (on,), (off,) = pair["on"], pair["off"]
    assert on["tokens"] == off["tokens"] == 40 and off["drafted"] == 0 < on["drafted"]
    assert re.search(rf"\| editing .* \| {on['decode'] / off['decode']:.2f} \|.* the same \|", result.stdout)
