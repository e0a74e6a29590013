"""The earlier releases, and how to run their commands."""

import re

import pytest

from lab.doubles.chat import install_chat

#: It has version 1 of the record's `fm_*` keys, the journal, rescues, `fm-owner` and the configuration.
FIRST = "41fa16788bf05980caca9a87965abb42644235a5"
#: 0.1.0 as it was released. It adds version 1 of the history.
SECOND = "8165b82c0ea66f4f39cd964bebc60b95db46629b"
both = pytest.mark.parametrize("released", [FIRST, SECOND], ids=["first", "second"], indirect=True)
only_second = pytest.mark.parametrize("released", [SECOND], ids=["second"], indirect=True)


def old(released, command, *arguments, prelude=None):
    """The release's own command line. `prelude` is Python to run in it first."""
    if prelude is None:
        return [released / "venv/bin" / command, *arguments]
    start = (
        f"import sys, controlplane.cli.{command.removeprefix('fm-')} as command\n{prelude}\ncommand.main()"
    )
    return [released / "venv/bin/python", "-c", start, *arguments]


def install_released_chat(sandbox):
    """The chat agent's double, declared with only the keys that the second release had."""
    install_chat(sandbox)
    config = sandbox.home / "config/controlplane.toml"
    config.write_text(re.sub(r"(?m)^background = .*", "", config.read_text()))
