import os
import re

import pytest
from harness import Process


@pytest.fixture(autouse=True)
def end_what_the_test_started():
    """A test that fails halfway must not leave a cluster running."""
    before = list(Process.unclosed)
    yield
    for process in [process for process in Process.unclosed if process not in before]:
        process.close()


def pytest_addoption(parser):
    parser.addoption("--status-if-all-skip", type=int, help="lets CTest tell a file that ran nothing")


def fail_if_unexpected(report):
    """Where TEST_EXPECTED_SKIPS is set, as in CI, a test may skip only for a reason that it matches."""
    expected = os.environ.get("TEST_EXPECTED_SKIPS")
    if expected is not None and report.skipped:
        reason = report.longrepr[2].removeprefix("Skipped: ")
        if not re.search(expected, reason):
            report.outcome, report.longrepr = "failed", f"unexpected skip: {reason}"


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    fail_if_unexpected((yield).get_result())


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_make_collect_report():
    fail_if_unexpected((yield).get_result())


def pytest_sessionfinish(session, exitstatus):
    status = session.config.getoption("--status-if-all-skip")
    outcomes = session.config.pluginmanager.get_plugin("terminalreporter").stats
    nothing_failed = exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED)
    if status and nothing_failed and "skipped" in outcomes and "passed" not in outcomes:
        session.exitstatus = status
