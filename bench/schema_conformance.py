#!/usr/bin/env python3
"""Counts how many of a test set's schemas and instances the grammar engine gets right.

MaskBench is maskbench/data in guidance-ai/jsonschemabench. The suite is tests/draft2020-12 in
json-schema-org/JSON-Schema-Test-Suite. The status is 1 if an invalid instance was accepted.
"""

import argparse
import json
import re
import statistics
import subprocess
import sys
from collections import Counter
from pathlib import Path
from typing import Any


class Driver:
    """The running bench-schema-driver."""

    def __init__(self, program: Path) -> None:
        self.process = subprocess.Popen(
            [program], stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8", errors="replace"
        )
        self.compile_ms: list[float] = []

    def ask(self, command: str, argument: Any) -> tuple[str, str]:
        assert self.process.stdin and self.process.stdout
        print(command, json.dumps(argument), file=self.process.stdin, flush=True)
        word, _, rest = self.process.stdout.readline().rstrip("\n").partition(" ")
        if not word:
            sys.exit(f"the driver ended with status {self.process.wait()}")
        return word, rest

    def refusal(self, schema: Any) -> str | None:
        word, rest = self.ask("compile", {"schema": schema})
        if word != "ok":
            return rest
        self.compile_ms.append(float(rest) / 1000)
        return None

    def judge(self, test: dict[str, Any]) -> tuple[str, str]:
        """Gives the outcome for one instance, and the text up to where the matcher stopped."""
        text = json.dumps(test["data"], ensure_ascii=False)
        word, rest = self.ask("try", text)
        if word == "failed":
            return "failed", rest
        if (word == "accepted") == test["valid"]:
            return "passed", ""
        if word == "accepted":
            return "wrongly accepted", test.get("python_error", text)[:200]
        return "wrongly rejected", text.encode()[: int(rest) + 1][-100:].decode(errors="replace")


OUTCOMES = ["passed", "refused", "wrongly rejected", "wrongly accepted", "failed"]


def run_maskbench(driver: Driver, files: list[Path], verbose: bool) -> Counter[str]:
    """Counts each schema once, under its worst outcome."""
    counts: Counter[str] = Counter()
    keywords: Counter[str] = Counter()
    for path in files:
        case = json.loads(path.read_bytes())
        if refusal := driver.refusal(case["schema"]):
            results = [("refused", refusal)]
            keyword = re.search(r'"(\S+)" at #', refusal)
            keywords[keyword[1] if keyword else "other"] += 1
        else:
            results = [driver.judge(test) for test in case.get("tests", [])]
        outcome, detail = max(results, key=lambda result: OUTCOMES.index(result[0]), default=("passed", ""))
        counts[outcome] += 1
        if verbose and outcome != "passed":
            print(f"{outcome}: {path.name}: {detail!r}")
    print("Refused for:", ", ".join(f"{keyword} {count}" for keyword, count in keywords.most_common()))
    return counts


def run_suite(driver: Driver, files: list[Path], verbose: bool) -> Counter[str]:
    """Counts instances. To refuse a schema because nothing fits it is to reject each of them."""
    counts: Counter[str] = Counter()
    for path in files:
        for group in json.loads(path.read_bytes()):
            refusal = driver.refusal(group["schema"])
            for test in group["tests"]:
                if not refusal:
                    outcome, detail = driver.judge(test)
                elif "allows no answer" in refusal:
                    outcome, detail = "wrongly rejected" if test["valid"] else "passed", refusal
                else:
                    outcome, detail = "refused", refusal
                counts[outcome] += 1
                if verbose and outcome != "passed":
                    print(
                        f"{outcome}: {path.name}: {group['description']}: {test['description']}: {detail!r}"
                    )
    return counts


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--driver", type=Path, default=Path("build/bench/bench-schema-driver"))
    parser.add_argument("--maskbench", type=Path, metavar="FOLDER")
    parser.add_argument("--suite", type=Path, metavar="FOLDER")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="take every Nth file")
    parser.add_argument("--verbose", action="store_true", help="list what did not pass")
    options = parser.parse_args()
    if not options.maskbench and not options.suite:
        parser.error("give --maskbench, --suite or both")
    is_sound = True
    for unit, folder, run in [
        ("schemas", options.maskbench, run_maskbench),
        ("instances", options.suite, run_suite),
    ]:
        if not folder:
            continue
        files = sorted(folder.glob("*.json"))[:: options.every]
        if not files:
            parser.error(f"{folder} has no .json files")
        driver = Driver(options.driver)
        counts = run(driver, files, options.verbose)
        driver.process.communicate()
        total = counts.total()
        print(f"{total} {unit} in {folder}")
        for outcome in OUTCOMES:
            print(f"  {outcome:17} {counts[outcome]:6} {counts[outcome] / total:7.1%}")
        if len(times := driver.compile_ms) > 1:
            median, p99 = statistics.median(times), statistics.quantiles(times, n=100, method="inclusive")[-1]
            print(f"  compile ms: median {median:.2f}, p99 {p99:.1f}, most {max(times):.0f}")
        is_sound = is_sound and not counts["wrongly accepted"]
    return 0 if is_sound else 1


if __name__ == "__main__":
    sys.exit(main())
