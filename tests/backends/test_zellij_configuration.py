"""A task's life under what people have in their zellij configuration, on each real release on PATH."""

import pytest

from lab.runtimes.releases import installed_releases
from lab.runtimes.zellij import private_zellij

OPTIONS = {
    "zellij's own defaults": 'default_layout "default"\nshow_startup_tips true\nshow_release_notes true',
    "0.45's own frames": 'pane_frame_style "titles"',
    "the compact layout": 'default_layout "compact"\npane_frames false\nsimplified_ui true',
    "the strider layout": 'default_layout "strider"',
    "the welcome screen": 'default_layout "welcome"',
    "a shell and a directory": 'default_shell "sh"\ndefault_cwd "/"',
    "locked and mirrored": 'default_mode "locked"\nmirror_session true\nauto_layout false',
    "quitting with a client": 'on_force_close "quit"',
    "a session of its own": 'session_name "main"\nattach_to_session true',
}
LAYOUTS = {
    "several tabs": 'tab name="code" focus=true { pane; }; tab name="logs" { pane; pane; };',
    "a floating pane": "pane; floating_panes { pane; };",
    "a stack": "pane stacked=true { pane; pane; };",
    "a directory": 'pane cwd="/";',
    "a command beside the shell": 'pane command="cat"; pane;',
    "only a command": 'pane command="cat";',
}


@pytest.mark.parametrize("release", installed_releases())
@pytest.mark.parametrize("name", [*OPTIONS, *LAYOUTS])
@pytest.mark.slow
def test_a_life(sandbox, release, name):
    zellij = private_zellij(sandbox, release)
    if name in OPTIONS:
        config = zellij.folder / "config.kdl"
        config.write_text(f"{OPTIONS[name]}\n{config.read_text()}")  # the first of two settings counts
    else:
        (zellij.folder / "layout.kdl").write_text(f"layout {{ {LAYOUTS[name]} }}")
    agent = sandbox.spawn("a1", "--backend=zellij")
    *others, _ = zellij.tab_names()
    sandbox.ok("fm-control", "a1", "interrupt")
    sandbox.eventually(lambda: agent.received == b"\x1b")
    sandbox.ok("fm-control", "a1", "relaunch")
    assert (agent.alive, sandbox.agent("a1").untouched) == (False, True)
    sandbox.ok("fm-teardown", "a1")
    sandbox.eventually(lambda: zellij.tab_names() == others)
