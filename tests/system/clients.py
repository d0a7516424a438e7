"""Finds the Python clients that tests/install-clients.sh has installed."""

import os
import sys

import pytest
from harness import ROOT

VERSION = f"python{sys.version_info.major}.{sys.version_info.minor}"
sys.path.insert(0, str(ROOT / "build" / "http-clients" / "lib" / VERSION / "site-packages"))
# With telemetry on, huggingface_hub would call its hub; and no proxy may stand before loopback.
os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", HF_HUB_OFFLINE="0", no_proxy="*", NO_PROXY="*")


def import_client(name):
    return pytest.importorskip(name, reason=f"{name} is not installed; run tests/install-clients.sh")


def strictly(answer):
    """The client builds its objects without checking them against the API's schema."""
    return type(answer).model_validate(answer.to_dict())
