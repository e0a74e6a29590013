"""A control plane for coding agents. Plugins import `controlplane.sdk`; tests, `controlplane.testing`."""

__version__ = "0.1.0"
