"""The testing kit for plugin authors: a private machine, a stand-in agent and the conformance suite."""

import sys

from controlplane.testing.runtime import Runtime
from controlplane.testing.sandbox import Agent, Result, Sandbox

__all__ = ["Agent", "Result", "Runtime", "Sandbox"]

if pytest := sys.modules.get("pytest"):
    pytest.register_assert_rewrite("controlplane.testing.conformance")
