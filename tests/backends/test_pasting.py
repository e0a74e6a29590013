"""Pasting and scrollback, beyond what the conformance suite asks of every backend."""

import os
from unittest import mock

import pytest

from controlplane.sdk import Backend, Capability, Home, RuntimeUnknown, bracketed, last_lines
from fm_backend_herdr import HerdrBackend
from fm_backend_tmux import TmuxBackend
from lab.runtimes.herdr import DoubleHerdr

RED = "\x1b[31mred\x1b[0m"


def test_a_backend_can_do_what_it_has_the_methods_for():
    class Pasting(Backend):
        capabilities = frozenset(Capability)

        def paste(self, server, pane, text):
            pass

    class Narrowed(Pasting):
        capabilities = frozenset()

    assert [each for each in Capability if Pasting.can(each)] == [Capability.PASTE]
    assert not Narrowed.can(Capability.PASTE)


@pytest.mark.parametrize("text", ["x", "x" * 119_994, "x" * 119_995, "🙂" * 100_000], ids=len)
def test_no_piece_of_a_paste_is_too_long_for_an_argument_or_splits_a_marker(text):
    pieces = bracketed(text)
    assert "".join(pieces) == f"\x1b[200~{text}\x1b[201~"
    assert pieces[-1].endswith("\x1b[201~")
    assert max(len(piece.encode()) for piece in pieces) < 128 * 1024 - len("--text=")


def test_history_keeps_no_escape_but_colour():
    dump = f"old\r\n\x1b]8;;link\x1b\\a\x1b[2J\a\t{RED}  \r\n\r\n\x1b[44mlast\r\n\x1b[0m \r\n"
    assert last_lines(dump, 3) == "a\tred\n\nlast"
    assert last_lines(dump, 3, colour=True) == f"a\t{RED}\n\n\x1b[44mlast\x1b[0m"
    assert last_lines(dump, 0) == last_lines("\n\n", 5) == ""


@pytest.fixture
def on_tmux(sandbox, tmux):
    sandbox.behave(screen=f"\x1b[?2004hfirst\r\n{'long' * 4000}\r\n{RED}")
    agent = sandbox.spawn("a1")
    backend, server = TmuxBackend(Home.at(sandbox.home), {}, 20), sandbox.record("a1")["tmux_socket"]
    with mock.patch.dict(os.environ, sandbox.env, clear=True):
        [pane] = backend.snapshot(server).panes
        sandbox.eventually(lambda: "red" in backend.read(server, pane))
        yield backend, server, pane, agent


def test_a_paste_misses_a_synchronized_split_and_the_persons_buffer(sandbox, tmux, on_tmux):
    backend, server, pane, agent = on_tmux
    tmux.tmux("split-window", "-t", pane.id, "-c", sandbox.root, "claude")
    [theirs] = sandbox.eventually(lambda: sandbox.agents(sandbox.root))
    tmux.tmux("set-option", "-w", "-t", pane.id, "synchronize-panes", "on", ";", "set-buffer", "mine")
    tmux.tmux("copy-mode", "-t", pane.id)
    backend.paste(server, pane, "one\ntwo")
    sandbox.eventually(lambda: agent.received == b"\x1b[200~one\ntwo\x1b[201~")
    assert theirs.untouched
    assert tmux.tmux("list-buffers", "-F", "#{buffer_sample}") == "mine"


def test_a_paste_that_tmux_would_drop_is_an_error(tmux, on_tmux):
    backend, server, pane, _ = on_tmux
    tmux.tmux("select-pane", "-d", "-t", pane.id)
    with pytest.raises(RuntimeUnknown, match="is off"):
        backend.paste(server, pane, "lost")


def test_tmuxs_history_has_colour_and_whole_lines(on_tmux):
    backend, server, pane, _ = on_tmux
    assert backend.history(server, pane, 4) == f"first\n{'long' * 4000}\nred\n>"
    assert backend.history(server, pane, 2, colour=True).startswith("\x1b[31mred")


def test_herdr_is_never_asked_for_the_plain_history_that_scrolls_an_agent(sandbox):
    herdr = DoubleHerdr(sandbox)
    sandbox.behave(screen=RED)
    sandbox.spawn("a1", "--backend=herdr")
    with herdr.driven_by(HerdrBackend) as backend, herdr.overheard() as exchanges:
        [pane] = backend.snapshot(server := str(herdr.socket)).panes
        sandbox.eventually(lambda: backend.history(server, pane, 2) == "red\n>")
        assert backend.history(server, pane, 2, colour=True).startswith(RED)
    assert {asked["params"]["format"] for asked, _ in exchanges if asked["method"] == "pane.read"} == {"ansi"}
