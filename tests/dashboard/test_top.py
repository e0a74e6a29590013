import re
import threading
from types import SimpleNamespace

import psutil
import pytest
from rich.cells import cell_len
from rich.console import Console

from controlplane.dashboard import pace
from controlplane.dashboard.text import diff_lines, screen_lines, wrapped
from lab.doubles.chat import messages
from tests.core.helpers import pane_of


def test_a_day_s_work_by_keys(sandbox, chat, at_dashboard):
    agent = chat("a1", "--prompt=ask")

    async def story(person):
        await person.until("Allow this command?")
        await person.press("a")
        await person.until("y yes")
        await person.press("y")
        await person.until("Answered the question of a1.")
        await person.until("1 finished")
        await person.press("s", *"!seq 3 >x", "enter")
        await person.until(lambda: "+3 -0" in person.line("▶ a1") and "finished" in person.line("▶ a1"))
        await person.press("d")
        await person.until("+++ b/x")
        await person.press("x")
        await person.until("REFUSED")
        assert "Next: " in person.screen
        await person.press("y", "escape")
        await person.until(lambda: "REFUSED" not in person.screen)
        await person.press("l")
        await person.until("[ ] --commit")
        await person.press("c")
        await person.until("y land")
        assert not (sandbox.project / "x").exists()
        await person.press("y")
        await person.until("Landed a1 in main")
        await person.press("x")
        await person.until("y teardown")
        assert agent.alive
        await person.press("y")
        await person.until("No tasks.")
        await person.press("n", "b", "tab", "tab", *str(sandbox.project), "tab", *"chat", "enter")
        await person.until("Started b")

    at_dashboard(story)
    assert [each["key"] for each in agent.events("answer")] == ["1"]
    assert messages(agent) == ["!seq 3 >x"]
    assert (sandbox.project / "x").exists()
    assert not agent.alive
    assert sandbox.agent("b").alive


def test_a_key_never_reaches_another_task_than_the_one_that_was_chosen(sandbox, chat, at_dashboard):
    first, second = chat("a1", "--prompt=hold"), chat("a2")

    async def story(person):
        await person.until(lambda: "working" in person.line("▶ a1"))
        sandbox.ok("fm-control", "a2", "send", "ask")
        await person.until(lambda: "a2" in person.screen.splitlines()[2])
        await person.press("x")
        await person.until("y teardown")
        assert "teardown a1" in person.screen
        sandbox.ok("fm-teardown", "a1")
        successor = chat("a1")
        await person.press("y")
        await person.until("is no longer as it was")
        assert successor.untouched
        await person.press("escape")
        sandbox.ok("fm-teardown", "a1")
        await person.until("The selected task has gone")
        await person.press("x")
        await person.until("No task is selected")

    at_dashboard(story)
    assert not first.received
    assert second.alive


def test_a_question_that_has_changed_is_not_answered(sandbox, chat, at_dashboard):
    agent = chat("a1", "--prompt=ask")

    async def story(person):
        await person.until("1 asking")
        await person.press("a")
        await person.until("y yes")
        sandbox.ok("fm-control", "a1", "answer", "no")
        sandbox.ok("fm-control", "a1", "send", "Something else.\nask", "--wait")
        await person.press("y")
        await person.until("has changed since you read it")

    at_dashboard(story)
    assert [each["key"] for each in agent.events("answer")] == ["3"]


def test_a_question_below_a_full_screen_is_in_sight(sandbox, chat, at_dashboard):
    sandbox.behave(
        screen="".join(f"earlier {n}\r\n" for n in range(40)) + "Allow this command?\r\n 1. Yes, once"
    )
    chat("a1")

    async def story(person):
        await person.until("1 asking")
        await person.press("a")
        await person.until("y yes")
        await person.until(lambda: person.app.screen.query_one("VerticalScroll").is_vertical_scroll_end)
        assert person.app.screen.query_one("VerticalScroll").scroll_y > 0

    at_dashboard(story)


def test_a_choice_is_picked_by_its_number(sandbox, chat, at_dashboard):
    agent = chat("a1", "--prompt=menu")

    async def story(person):
        await person.until("1 asking")
        await person.press("a")
        await person.until("1-3 choose")
        assert "2. Teal" in person.screen
        await person.press("7", "2")
        await person.until("Answered the question of a1.")

    at_dashboard(story)
    assert agent.received == b"2\r"


def test_the_end_of_a_command_that_awaits_approval_is_never_clipped(sandbox, chat, tmux, at_dashboard):
    command = f"echo {'a' * 130};rm${{IFS}}-rf"
    sandbox.behave(screen=f"{command}\r\nAllow this command?\r\n 1. Yes, once")
    agent = chat("a1")
    tmux.tmux("resize-window", "-t", pane_of(sandbox, "a1"), "-x200")
    assert command in sandbox.ok("fm-control", "a1", "peek").stdout

    async def story(person):
        await person.until("Allow this command?")
        assert command.replace(" ", "") in re.sub(r"[\s│]", "", person.screen)
        await person.press("a")
        await person.until("y yes")
        assert command.replace(" ", "") in re.sub(r"[\s│]", "", person.screen)

    at_dashboard(story)
    assert not agent.received


def test_wrapping_drops_only_the_frame_of_a_wider_pane():
    lines = screen_lines(f"╭{'─' * 30}╮\n│ ls{' ' * 27}│\n│ {'日本' * 4} end{' ' * 9}│")
    rows = [row.plain.rstrip() for row in wrapped(lines, Console(), 10)]
    assert rows[:2] == [f"╭{'─' * 9}", "│ ls"]
    assert "".join(rows[2:]).replace(" ", "") == f"│{'日本' * 4}end"
    assert max(map(cell_len, rows)) == 10


def test_a_job_that_has_spent_its_burst_rests_in_proportion(monkeypatch):
    clock = {"now": 0, "spent": 0}
    monkeypatch.setattr(pace, "time", SimpleNamespace(monotonic=lambda: clock["now"]))
    job = pace.Pace(0.1, 5, lambda: clock["spent"])

    def rest_after(idle, work):
        clock["now"] += idle
        job.begin()
        clock["spent"] += work
        return job.end()

    assert [rest_after(0, 4), rest_after(0, 3), rest_after(20, 1)] == pytest.approx([0, 20, 10])
    assert rest_after(10**6, 6) == pytest.approx(10)  # a long rest earns no more than the burst


def test_hung_servers_and_hosts_freeze_nothing_and_leave_nothing(sandbox, chat, tmux, at_dashboard):
    sandbox.behave(screen="[red]not markup[/nothing]\r\nchat> ")
    chat("a1")
    sandbox.install_program("ssh", "#!/bin/sh\nexec sleep 600\n")
    record, own = sandbox.record("a1"), psutil.Process()
    threads, children = set(threading.enumerate()), set(own.children())
    hung = tmux.hung(record)

    async def story(person):
        await person.until("▶ .:a1")
        await person.until("[red]not markup[/nothing]")
        await person.until("far: no answer for")
        hung.__enter__()
        await person.press("i")
        await person.until("Checking…")
        await person.press("escape", "question_mark")
        await person.until("send a message")

    try:
        at_dashboard(story, hosts=[".", "far"])
        sandbox.eventually(lambda: set(threading.enumerate()) <= threads, 5)
        assert set(own.children()) <= children
    finally:
        hung.__exit__(None, None, None)


def test_in_a_real_pane_with_no_colour_it_attaches_and_comes_back(sandbox, chat, tmux):
    agent = chat("a1", "--prompt=[b]hello")

    def outer(*words):
        return sandbox.ok("tmux", "-u", "-L", "outer", *words).stdout

    def shows(text):
        sandbox.eventually(lambda: text in outer("capture-pane", "-p"), 60)

    outer("new-session", "-d", "-x80", "-y24", "env -u TMUX NO_COLOR=1 fm-fleet top; echo ended $?; read _")
    shows("you: [b]hello")
    shows("1 finished")
    assert "▶ a1" in outer("capture-pane", "-p")
    outer("send-keys", "s", "xy lyq", "Enter")  # typed faster than a dialog opens
    shows("the message")
    assert messages(agent) == ["xy lyq"]
    outer("send-keys", "Enter")
    client = sandbox.eventually(lambda: tmux.tmux("list-clients", "-F", "#{client_name}"), 60)
    tmux.tmux("detach-client", "-t", client)
    shows("▶ a1")
    outer("send-keys", "q")
    shows("ended 0")


def test_without_a_terminal_it_says_what_to_run(sandbox):
    done = sandbox.run("fm-fleet", "top")
    assert (done.status, done.stdout) == (1, "")
    assert "Next: fm-fleet status" in done.stderr


def test_of_all_escapes_only_colours_are_obeyed():
    text = "\x1b[31mred\x1b[0m \x1b]52;c;aGk=\a \x1b]8;;link\x1b\\ \x1b[2J\x9b2J\r\u202e\udcff [@click=x]"
    (line,) = screen_lines(text)
    assert [(span.start, span.end, span.style.color.number) for span in line.spans if span.style] == [
        (0, 3, 1)
    ]
    for shown in (line, *diff_lines(text)):
        assert shown.plain.isprintable()
        assert "[@click=x]" in shown.plain


def test_peek_keeps_colours_only_if_asked(sandbox, chat):
    chat("a1")
    assert "\x1b[1ma stand-in" in sandbox.ok("fm-control", "a1", "peek", "--colour", "--json").json["screen"]
    assert sandbox.ok("fm-control", "a1", "peek", "--colour").stdout.startswith("a stand-in agent\n")
    assert "\x1b" not in sandbox.ok("fm-control", "a1", "peek", "--json").json["screen"]


def test_ctrl_q_warns_while_a_verb_is_at_work(sandbox, tmux, at_dashboard):
    sandbox.behave(ignore_term=True)
    agent = sandbox.spawn("a1")

    async def story(person):
        await person.until("▶ a1")
        await person.press("r")
        await person.until("y relaunch")
        await person.press("y")
        await person.until(lambda: agent.events("signal"))
        await person.press("ctrl+q")
        await person.until("Still at work on a1")

    at_dashboard(story)
