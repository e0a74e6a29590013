"""What the commands must do to a real agent in each state. The mock and psutil are the witnesses."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from controlplane.harnesses.builtin import BUILT_IN
from controlplane.harnesses.harness import shows
from controlplane.sdk import wait_for
from controlplane.transcripts.formats import KNOWN
from lab.agents import daemon, messages, states, usage
from lab.agents.dialects import ASK, ASKING
from lab.agents.mock import ANSWER
from lab.agents.programs import PROGRAMS, Program
from lab.agents.trial import BRIEF, TASK, Trial, eventually, require

Scenario = Callable[[Trial], None]
_DRAFT = "half typed"


def _enter(trial: Trial, state: str, message: str) -> None:
    if state == "idle":
        trial.say(message, "answer")
        trial.await_answer(message)
    elif state == "tool":
        trial.say(message, "tool")
        eventually(trial.tool_runs, "the tool runs")
    else:
        trial.say(message, "stream")
        trial.await_activity("working")
    if state == "draft":
        trial.draft(_DRAFT)


def _interrupt(trial: Trial) -> str:
    said = trial.control("interrupt").stdout
    eventually(lambda: not trial.mock.streaming, "the turn ends", 15)
    require(trial.processes(), "the agent lives on")
    return said


def _exit(trial: Trial) -> None:
    turns, tools = len(trial.mock.turns), int(trial.tool_runs())
    require(trial.control("exit").stdout.startswith("stopped "), "exit stops it")
    require(not trial.processes(), f"no process is left: {trial.processes()}")
    require(not trial.tool_runs(), "the tool has stopped")
    trial.type("echo usable-$((6 * 7))\r")
    eventually(lambda: "usable-42" in trial.screen(), "the shell runs a command", 15)
    # gemini may report a tool's end as it stops.
    later = [turn.said for turn in trial.mock.turns[turns:]]
    require(len(later) <= tools, f"exit submits nothing: {later}")


def _relaunch(trial: Trial, note: str, *options: str, resumed: bool = False) -> str:
    """Return all that the model was sent with the note."""
    trial.mock.reply = "answer"
    old = trial.processes()
    result = trial.control("relaunch", "--json", "--note", note, *options)
    require(result.json["resumed"] is resumed, f"resumed is {resumed}\n{result.stderr}")
    require(("nothing to resume" in result.stderr) == ("--resume" in options and not resumed), "it says so")
    require(not set(old) & set(trial.processes()), "the old agent is gone")
    sent = trial.await_answer(note)
    require(BRIEF in sent, "the agent has its brief")
    require(not trial.mock.streaming and not trial.tool_runs(), "the old turn has ended")
    return sent


def in_state(trial: Trial, state: str) -> None:
    """Interrupt, exit, resume after that SIGTERM, and relaunch, each from this state."""
    trial.start()
    _enter(trial, state, "first errand")
    said = _interrupt(trial)
    if state == "draft":
        require(_DRAFT in trial.screen(), "the draft stays in the box")
        trial.erase(_DRAFT)
    else:
        require(("cancel=confirmed" in said) == (state != "idle"), f"it reports what happened: {said}")
    trial.await_activity("idle")
    if state == "tool" and trial.program.name != "codex":  # which keeps it as a background terminal
        eventually(lambda: not trial.tool_runs(), "the tool ends", 15)

    _enter(trial, state, "second errand")
    _exit(trial)
    resumes = bool(trial.harness().resume)
    sent = _relaunch(trial, "Resume with the teal note", "--resume", resumed=resumes)
    require((ANSWER in sent) == resumes, "the history has the earlier answer, if the harness resumes")
    if resumes and state in ("idle", "tool"):
        require("second errand" in sent, "the history reaches to the last message")

    _enter(trial, state, "third errand")
    require(ANSWER not in _relaunch(trial, "Restart with the plum note"), "a plain relaunch has no history")
    require(not trial.mock.turn_with(_DRAFT), "no draft was ever submitted")


def popup(trial: Trial) -> None:
    """A list of completions takes the first Escape. The brief looks like an option, and is not one."""
    trial.start(f"--version {BRIEF}")
    _enter(trial, "streaming", "first errand")
    trial.type("/")
    eventually(lambda: shows(trial.harness().popup, trial.screen()), "the completions show")
    _interrupt(trial)


def box_first(trial: Trial, typed: str) -> None:
    """The interrupt key goes to the text in the box. The turn goes on, and nothing else is claimed."""
    trial.start()
    _enter(trial, "streaming", "first errand")
    trial.draft(typed)
    said = trial.control("interrupt").stdout
    require(("cancel=confirmed" in said) != bool(trial.mock.streaming), f"it reports what happened: {said}")
    _exit(trial)


def permission(trial: Trial) -> None:
    """Without --unattended it asks before it runs a command, and that reads as blocked."""
    trial.configure(f"[harnesses.{trial.program.name}]\n{trial.program.cautious}\n")
    trial.mock.reply, trial.mock.tool_command = "tool", ASKING
    trial.spawn(BRIEF, unattended=False)
    trial.await_activity("blocked")
    _exit(trial)
    require(not (trial.sandbox.worktree(TASK) / ASK).exists(), "the command was never allowed")


def trust_dialog(trial: Trial) -> None:
    trial.set_up(trusted=False)
    report = "blocked on a prompt: folder trust"
    require(report in trial.spawn(BRIEF, unattended=False).stderr, "spawn reports the dialog")
    refused = trial.sandbox.run("fm-control", TASK, "interrupt")
    require(refused.status == 1 and report in refused.stderr, "interrupt refuses")
    trial.refused("agent_blocked", "send", "Never sent")
    require(report in trial.control("relaunch").stderr, "relaunch reports it, so nothing answered it")
    _exit(trial)
    require(report in trial.control("relaunch", "--resume").stderr, "exit did not answer it")
    _exit(trial)
    require(not trial.mock.turns, "nothing has gone to the model from behind the dialog")
    trial.set_up(trusted=True)
    require(report not in trial.control("relaunch").stderr, "a dialog that has gone is not reported")


def own_history(trial: Trial) -> None:
    """Neither an earlier task at the same path nor a person's later conversation there is resumed."""
    trial.start()
    trial.say("secret of the earlier task", "answer")
    trial.await_answer("secret of the earlier task")
    path = trial.sandbox.worktree(TASK)
    trial.run("fm-teardown", TASK, "--force")

    # A stand-in starts this one, so the only conversation at its path is the earlier task's.
    trial.sandbox.install_agent("silent")
    trial.configure(f'[harnesses.{trial.program.name}]\nprograms = ["silent"]\ndialogs = {{}}\n')
    trial.spawn(BRIEF)
    require(trial.sandbox.worktree(TASK) == path, "the path is the same")
    trial.configure("")
    require(not _secrets_in(_relaunch(trial, "The teal note", "--resume")), "it starts fresh")

    _exit(trial)
    trial.type(f"clear; {trial.command_by_hand('secret of a person')}\r")
    trial.await_answer("secret of a person")
    sent = _relaunch(trial, "The plum note", "--resume", resumed=True)
    require("The teal note" in sent and not _secrets_in(sent), "it has its own history, and no other")


def _secrets_in(sent: str) -> list[str]:
    return [each for each in ("secret of the earlier task", "secret of a person") if each in sent]


def first_turn_stopped(trial: Trial) -> None:
    """Stopped before any answer, a conversation may not be saved. The brief must arrive either way."""
    trial.mock.reply = "stream"
    trial.spawn(BRIEF)
    trial.await_turn(BRIEF)
    trial.await_activity("working")
    trial.mock.reply = "answer"
    trial.control("relaunch", "--resume", "--note", "The teal note")
    require(BRIEF in trial.await_turn("The teal note").body, "the agent has its brief")
    require(wait_for(lambda: not trial.mock.streaming, 15), "the old turn has ended")


def other_harness(trial: Trial) -> None:
    names = list(PROGRAMS)
    successor = PROGRAMS[names[(names.index(trial.program.name) + 1) % len(names)]]
    trial.start()
    _enter(trial, "streaming", "first errand")
    options = ("--resume", "--harness", successor.name, "--model", successor.model)
    require("first errand" not in _relaunch(trial, "The teal note", *options), "no history crosses over")


def scenarios_for(program: Program) -> dict[str, Scenario]:
    harness = next(each for each in BUILT_IN if each.name == program.name)
    # One that cannot queue has no box during a turn.
    moments = ("idle", "streaming", *["tool"] * program.has_tools, *["draft"] * harness.queues)
    in_box = {"draft": _DRAFT, "popup": "/he"} if program.box_takes_interrupt else {}
    return {
        **{state: partial(in_state, state=state) for state in moments},
        **({"popup": popup} if harness.popup else {}),
        **({name: partial(box_first, typed=text) for name, text in in_box.items()}),
        "send": messages.send,
        "busy": messages.busy,
        "sleep": messages.sleep,
        "hundred": messages.hundred,
        **({"permission": permission, "answer": messages.answer} if program.cautious is not None else {}),
        **({"mark": messages.moved_mark} if program.cautious is not None else {}),
        **({"trust": trust_dialog, "trusting": messages.trusting} if program.asks_for_trust else {}),
        **({"held": messages.held} if program.asks_for_trust else {}),
        **({"history": own_history} if harness.resume else {}),
        **({"usage": usage.tokens_and_replies, "adopt": usage.adopting} if harness.history in KNOWN else {}),
        **states.scenarios(program.name),
        "first-turn": first_turn_stopped,
        "across": other_harness,
        **({"daemon": daemon.shared_daemon} if program.name == "codex" else {}),
    }
