import pytest
from harness import Process


@pytest.fixture(autouse=True)
def end_what_the_test_started():
    """A test that fails halfway must not leave a cluster running."""
    before = list(Process.unclosed)
    yield
    for process in [process for process in Process.unclosed if process not in before]:
        process.close()
