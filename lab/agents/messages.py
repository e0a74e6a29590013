"""`send`, `answer`, `wait`, `sleep` and `--trust` on a real agent. Messages are counted at the mock."""

from __future__ import annotations

import itertools
from functools import partial
from pathlib import Path

from controlplane.harnesses.harness import ANSWER_KEYS
from controlplane.sdk import wait_for
from controlplane.store.home import Home
from controlplane.store.journal import Journal
from lab.agents.dialects import ASK, ASKING
from lab.agents.mock import ANSWER
from lab.agents.trial import BRIEF, TASK, Trial, eventually, require

_LINES = "First line\n\n    indented, with 'quotes', $(true) and \\n\n/quit\n!false\nlast line"
_UNICODE = "Grüße, 世界, Ελλάδα, 🦀 and e\u0301 arrive"
_LARGE = "\n".join(f"Line {number:04} of the long message {'lorem ' * 12}ends" for number in range(1000))


def _send(trial: Trial, text: str, *options: str) -> str:
    (path := trial.sandbox.root / "message").write_text(text)
    return trial.control("send", "--file", str(path), *options).stdout


def _converse(trial: Trial, text: str) -> None:
    turns = len(trial.mock.turns)
    said = _send(trial, text, "--wait", "--timeout=90")
    require(said.startswith("sent ") and "state=idle" in said, f"it is sent, and the turn ends: {said}")
    _require_once(trial, text)
    require(len(trial.mock.turns) == turns + 1 and not trial.mock.streaming, "it made one turn")


def _require_once(trial: Trial, text: str) -> None:
    times, last = trial.mock.times_told(text), trial.mock.turns[-1].said
    require(times == 1, f"{text[:40]!r} arrives once, not {times} times; the last was {last[-400:]!r}")


def _await(trial: Trial, state: str) -> None:
    said = trial.control("wait", "--timeout=90").stdout
    require(said.startswith(f"{state} "), f"wait ends with {state}: {said}")


def send(trial: Trial) -> None:
    trial.start()
    large = _LARGE[: trial.program.longest].rstrip()
    for text in ("One plain line", _LINES, _UNICODE, large, "Ends with @READ", "Ends with \\"):
        _converse(trial, text)

    trial.refused("shell_command", "send", "!Never sent")
    trial.draft(draft := "half typed")
    trial.refused("draft_in_box", "send", "Never sent")
    trial.refused("draft_in_box", "sleep")
    trial.erase(draft)
    # The line with the prompt sign is empty here.
    trial.type(f"\x1b[200~\r{draft}\x1b[201~")
    eventually(lambda: draft in trial.screen(), "the box shows the second line")
    trial.refused("draft_in_box", "send", "Never sent")
    trial.erase(draft)
    trial.type("\x7f")
    _converse(trial, "After the draft")
    require(not any(map(trial.mock.turn_with, ("Never sent", draft))), "nothing refused was submitted")

    # `send` counts on this to end a paste that a killed one may have left open.
    trial.type(empty_paste := "\x1b[200~\x1b[201~")
    _converse(trial, plain := "After an empty paste")
    require("[20" not in trial.mock.turns[-1].said.partition(plain)[0][-12:], "an empty paste adds nothing")
    trial.type(f"\x1b[200~{draft}")
    trial.type(empty_paste)
    eventually(lambda: draft in trial.screen(), "an empty paste ends an open one", 30)
    trial.refused("draft_in_box", "send", "Never sent")


def busy(trial: Trial) -> None:
    """In the middle of a turn a message is queued or refused, and `wait` goes on waiting."""
    trial.start()
    trial.mock.reply = "stream"
    _send(trial, "The long errand")
    turn = trial.await_turn("The long errand")
    trial.refused("timeout", "wait", "--timeout=2")
    trial.refused("agent_working", "sleep")
    queued = ("The next errand\nin two lines", "The errand after that") if trial.harness().queues else ()
    for text in queued:
        require(_send(trial, text).startswith("queued "), "it says that it is queued")
    if not queued:
        trial.refused("agent_working", "send", "Never sent")
    # codex breaks its request off, and asks again with the message added.
    require(turn.open or trial.program.name == "codex", "the turn goes on")
    trial.mock.reply = "answer"
    for each in trial.mock.turns:
        each.endless = False
    for text in queued:
        trial.await_turn(text)
    _await(trial, "idle")
    for text in ("The long errand", *queued):
        _require_once(trial, text)


def answer(trial: Trial) -> None:
    """The same command is asked for three times: after a yes, it must ask again."""
    trial.configure(f"[harnesses.{trial.program.name}]\n{trial.program.cautious}\n")
    trial.start(unattended=False)
    made = trial.sandbox.worktree(TASK) / ASK
    trial.refused("no_question", "answer", "yes")
    for number, reply in enumerate(("yes", "no", "yes")):
        trial.mock.reply, trial.mock.tool_command = "tool", ASKING
        require("state=blocked" in _send(trial, f"Errand {number}", "--wait"), "it asks first")
        require(ASK in trial.control("answer").stdout, "the question is printed")
        trial.refused("agent_blocked", "send", "Never sent")
        require(not made.exists(), "nothing has answered it yet")
        require(trial.control("answer", reply).stdout.startswith("answered "), "the question goes")
        _await(trial, "idle")
        require(made.exists() == (reply == "yes"), f"the answer was {reply}")
        made.unlink(missing_ok=True)


def moved_mark(trial: Trial) -> None:
    """Wherever a person has left the mark, an answer picks what was asked for, or is refused."""
    trial.configure(f"[harnesses.{trial.program.name}]\n{trial.program.cautious}\n")
    trial.start(unattended=False)
    made = trial.sandbox.worktree(TASK) / ASK
    arrow = "\x1b[C" if trial.program.name == "opencode" else "\x1b[B"
    for moves, reply in itertools.product((1, 2, 3), ("yes", "no")):
        trial.mock.reply, trial.mock.tool_command = "tool", ASKING
        require("state=blocked" in _send(trial, f"Errand {moves} {reply}", "--wait"), "it asks each time")
        for _ in range(moves):
            before = trial.screen()
            trial.type(arrow)
            wait_for(partial(_has_changed, trial, before), 1)  # a mark may be only a colour
        result = trial.sandbox.run("fm-control", TASK, "answer", reply, "--json").json
        if not result["ok"]:
            require(result["error"]["code"] == "no_such_answer", f"it refuses before any key: {result}")
            trial.notes.append(f"{reply} is refused after {moves} moves")
            trial.type("\x1b[A" * moves)
            eventually(partial(_takes, trial, reply), "the mark is back")
            result = trial.control("answer", reply, "--json").json
        require(result["result"] == "answered", f"{reply} after {moves} moves ends the question")
        _await(trial, "idle")
        require(made.exists() == (reply == "yes"), f"after {moves} moves the answer was {reply}")
        made.unlink(missing_ok=True)


def _has_changed(trial: Trial, before: str) -> bool:
    return trial.screen() != before


def _takes(trial: Trial, reply: str) -> bool:
    return bool(trial.harness().keys_for(reply, trial.screen()))


def trusting(trial: Trial) -> None:
    trial.set_up(trusted=False)
    spawned = trial.spawn(BRIEF, "--trust", unattended=False)
    require("warning" not in spawned.stderr, f"spawn has nothing to warn of\n{spawned.stderr}")
    trial.await_answer(BRIEF)
    _require_once(trial, BRIEF)
    _converse(trial, "Now that the folder\nis trusted")


def held(trial: Trial) -> None:
    """The prompt goes once the folder is trusted, by `answer` or in the pane, and never if it is not."""
    ways = ["answer", "pane", *["distrust"] * bool(trial.program.name == "gemini")]
    for way in ways:
        trial.set_up(trusted=False)
        brief, turns = f"# The {way} lighthouse\n\nBuild it", len(trial.mock.turns)
        trial.spawn(brief, unattended=False)
        trial.await_activity("blocked")
        require(len(trial.mock.turns) == turns, "nothing goes to the model from behind the dialog")
        if way == "answer":
            trial.control("answer", "yes")
        else:
            for key in trial.harness().keys_for("yes" if way == "pane" else "no", screen := trial.screen()):
                trial.type(ANSWER_KEYS.get(key, key.encode()).decode())
                eventually(partial(_has_changed, trial, screen), "it reacts")
        if way == "distrust":
            journal = Home.at(trial.sandbox.home).journal_path(TASK)
            eventually(partial(_holds_no_prompt, journal), "the prompt is dropped")
            require(len(trial.mock.turns) == turns, "a folder that is not trusted gets no prompt")
        else:
            trial.await_turn(brief)
            _await(trial, "idle")
            require(len(trial.mock.turns) == turns + 1, "it goes once")
            if trial.harness().resume:
                resumed = trial.control("relaunch", "--resume", "--json").json["resumed"]
                require(resumed, "the conversation that it began is the task's")
        trial.run("fm-teardown", TASK, "--force")


def _holds_no_prompt(journal: Path) -> bool:
    return not Journal(journal, None).state["typing"]


def sleep(trial: Trial) -> None:
    trial.start()
    briefed, text = trial.mock.times_told(BRIEF), "Wake up\nand work"
    if not trial.harness().resume:
        trial.refused("not_resumable", "sleep")
    else:
        require(trial.control("sleep").stdout.startswith("asleep "), "it sleeps")
        require(not trial.processes(), f"no process is left: {trial.processes()}")
        _converse(trial, text)
        sent = trial.mock.turns[-1].body
        require(BRIEF in sent and ANSWER in sent, "it woke with its conversation")
    require(trial.mock.times_told(BRIEF) == briefed, "it was not given its brief again")
    trial.control("exit")
    _await(trial, "stopped")
    trial.refused("no_agent", "send", "Never sent")


def hundred(trial: Trial) -> None:
    """Each send follows the last at once, so some meet a turn that is beginning or ending."""
    trial.start()
    shapes = ("in one line", _LINES, _UNICODE, _LARGE[:1500])
    texts = [f"Message {number} begins {shapes[number % 4]} and {number} ends." for number in range(100)]
    for text in texts:
        _send(trial, text, *([] if trial.harness().queues else ["--wait"]))
    eventually(lambda: trial.mock.times_told(texts[-1]), "the last one arrives")
    _await(trial, "idle")
    for text in texts:
        _require_once(trial, text)
    told = trial.mock.told
    require(
        texts == sorted(texts, key=lambda text: told.index(text.partition("begins")[0])),
        "they arrive in order",
    )
    require(told.count(" begins ") == len(texts), "no part of one arrives beside them")
