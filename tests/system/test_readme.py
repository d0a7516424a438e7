"""The commands that the README shows, as they stand, and the manual's links."""

import re
import shlex

import pytest
from harness import BIN, ROOT, Process
from hosts import two_hosts

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCKS = re.findall(r"```sh\n(.*?)```", PAGES[0].read_text(), re.DOTALL)


def test_the_first_block_names_the_two_scripts():
    """test_deploy.py runs the first, and the second is running now."""
    assert [line.split()[0] for line in BLOCKS[0].splitlines()] == ["deploy/quickstart.sh", "tests/run.sh"]


@pytest.mark.parametrize("block", BLOCKS[1:], ids=range(1, len(BLOCKS)))
def test_a_block_tells_a_story(block):
    """On a host of its own, where the default ports are free."""
    setup = f"PATH={shlex.quote(str(BIN))}:$PATH\n"
    setup += "export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1\n"
    script = setup + block.replace("$PWD/build/bin", str(BIN)) + "wait"
    with two_hosts() as hosts:
        result = Process([hosts.agent, "node-a", shlex.join(["bash", "-ec", script])], cwd=ROOT).wait(
            linger=10
        )
    assert result.status == 0, result.stderr
    assert result.stdout.count("there was a") == block.count("Once upon a time") > 0, result.stdout


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    assert page == PAGES[0] or f"(docs/{page.name})" in PAGES[0].read_text()
    for path, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{path}#{anchor}"
