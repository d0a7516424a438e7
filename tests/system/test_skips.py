"""A file whose tests all skip does not pass, and in CI only expected skips are allowed."""

import shutil
import sys
from pathlib import Path

import pytest
from harness import Process

HERE = Path(__file__).parent
SKIPS = {
    "a mark": "@pytest.mark.skipif(True, reason='no widget')\ndef test_a(): pass",
    "a call": "def test_a(): pytest.skip('no widget')",
    "a fixture": "@pytest.fixture\ndef widget(): pytest.skip('no widget')\ndef test_a(widget): pass",
    "an import": "pytest.importorskip('widget_of_nobody', reason='no widget')",
}


def outcome(folder, source, expected):
    shutil.copy(HERE / "conftest.py", folder)
    (folder / "test_it.py").write_text(f"import pytest\n{source}\n")
    setting = ["-u", "TEST_EXPECTED_SKIPS"] if expected is None else [f"TEST_EXPECTED_SKIPS={expected}"]
    command = ["env", *setting, sys.executable, "-m", "pytest", "--status-if-all-skip=77", "test_it.py"]
    return Process(command, env={"PYTHONPATH": HERE}, cwd=folder).wait()


@pytest.mark.parametrize("how", SKIPS)
def test_a_file_that_only_skips(tmp_path, how):
    assert outcome(tmp_path, SKIPS[how], None).status == 77
    assert outcome(tmp_path, SKIPS[how], "gadget|widget").status == 77
    result = outcome(tmp_path, SKIPS[how], "gadget")
    assert result.status in (1, 2) and "unexpected skip: no widget" in result.stdout


def test_a_skip_beside_a_test_that_ran(tmp_path):
    for other, expected, status in [("pass", None, 0), ("pass", "gadget", 1), ("assert 0", None, 1)]:
        assert outcome(tmp_path, f"{SKIPS['a call']}\ndef test_b(): {other}", expected).status == status
