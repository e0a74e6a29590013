"""The testing kit for plugin authors: a private machine, a stand-in agent and the conformance suite."""

from controlplane.testing.runtime import Runtime
from controlplane.testing.sandbox import Agent, Result, Sandbox

__all__ = ["Agent", "Result", "Runtime", "Sandbox"]
