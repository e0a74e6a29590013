"""The chat agent's double. It lives in the testing kit, since the conformance suite needs it too."""

from controlplane.testing.chat import HARNESS, HOOKS, TRANSCRIPT, install_chat, messages, release

__all__ = ["HARNESS", "HOOKS", "TRANSCRIPT", "install_chat", "messages", "release"]
