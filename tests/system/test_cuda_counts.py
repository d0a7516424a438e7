"""What makes kernels slow, counted at real shapes. counted.py has the bounds, and prints any case."""

import counted
import pytest
from simulated import needs_gpusim

pytestmark = needs_gpusim

# A model, its type, and steps as SEQUENCESxROWS@CONTEXT.
CASES = [
    ("llama-70b/8", "bf16", "1x1@4096 16x1@1024 64x1@256"),
    ("llama-70b/8", "int8", "1x1@4096 16x1@1024 64x1@256"),
    ("llama-70b/8", "int4", "1x1@4096 16x1@1024 64x1@256 1x160@2048"),
    ("qwen3-30b-a3b", "bf16", "1x1@4096"),
    ("qwen3-30b-a3b", "int4", "1x1@4096 16x1@256 64x1@256 1x160@1024"),
]


@pytest.mark.parametrize(("model", "dtype", "steps"), CASES)
def test_steps_are_within_bounds(model, dtype, steps):
    found = counted.count(model, dtype, steps.split(), options=["--skip-races"])
    faults = [fault for step in found for fault in counted.faults(step)]
    assert not faults, "\n".join(faults)
