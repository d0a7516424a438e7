"""How plain attention shares its work among the multiprocessors of a large GPU."""

import counted
import pytest
from harness import BIN, Process
from simulated import gpus, needs_gpusim

pytestmark = needs_gpusim

# One rank of eight of Llama-3-70B has one KV head and 8 query heads. Its products are made small here.
NARROW = {"hidden_size": 128, "intermediate_size": 256}
POSITION_BYTES = 2 * 128 * 2  # a key and a value
ONE_ROW = "1x1@2048"
LONG_AMONG_SHORT = "40x1@100,1x1@32768,23x1@1"
DRAFT = "1x2@4096"
CHUNK = "1x512@512"
SHORT_TURN = "1x32@8192"
LONG_AMONG_PROMPTS = "30x17@17,1x17@8192"
STEPS = [ONE_ROW, LONG_AMONG_SHORT, DRAFT, CHUNK, SHORT_TURN, LONG_AMONG_PROMPTS]


@pytest.fixture(scope="module")
def launches():
    """Of each step, those of the layer's attention."""
    steps = counted.count("llama-70b/8", "bf16", STEPS, NARROW, ["--skip-races"])
    words = ("attend", "join", "store")
    return {
        step.text: [launch for launch in step.launches if any(word in launch["name"] for word in words)]
        for step in steps
    }


def on_tensor_cores(launches):
    (launch,) = [launch for launch in launches if launch["mma"]]
    return launch


def positions_read(launch):
    cache = max(launch["memory"], key=lambda part: part["size"])
    return cache["read"] / POSITION_BYTES


def test_decoding_is_one_launch(launches):
    assert [len(launches[step]) for step in (ONE_ROW, LONG_AMONG_SHORT, DRAFT)] == [1, 1, 1]


def test_one_row_has_a_block_for_each_page(launches):
    assert on_tensor_cores(launches[ONE_ROW])["working_blocks"] >= 2048 / 16


@pytest.mark.parametrize("step", [LONG_AMONG_SHORT, CHUNK, SHORT_TURN, LONG_AMONG_PROMPTS])
def test_no_block_holds_up_a_layer(launches, step):
    launch = on_tensor_cores(launches[step])
    assert launch["working_blocks"] >= counted.MULTIPROCESSORS
    assert launch["busiest_share"] <= 1.25 / counted.MULTIPROCESSORS


# A block of a prompt takes 128 queries, which are 16 rows here.
@pytest.mark.parametrize(
    ("step", "positions"), [(LONG_AMONG_SHORT, 32767 + 40 * 99), (DRAFT, 4094), (SHORT_TURN, 8176 + 8192)]
)
def test_queries_share_their_reads(launches, step, positions):
    assert positions_read(on_tensor_cores(launches[step])) == positions


def test_accesses_are_whole_and_free_of_conflicts(launches):
    for launch in (launch for step in STEPS for launch in launches[step]):
        assert launch["conflicts"] == 0, launch["lines"]
        moved = launch["read"] + launch["written"]
        assert launch["uncoalesced"] * counted.SECTOR <= counted.MOST_UNCOALESCED * moved, launch["lines"]


def test_results_are_right_when_split_finely():
    """The other tests' GPUs have too few blocks for a tree of parts, or for a prompt's parts to be many."""
    machine = gpus(1, f"--multiprocessors={counted.MULTIPROCESSORS}")
    check = [BIN / "gpu-check", "--small", "ops:attention"]
    result = Process([*machine["under"], *check], env=machine["env"]).wait()
    assert result.status == 0 and "ok: store and attend" in result.stdout, result.stdout + result.stderr
