"""Stopping a task's agent and tools by signal. Nothing is typed that could be submitted."""

from __future__ import annotations

import contextlib
import signal
from collections.abc import Callable, Iterator, Sequence

from controlplane import next_steps
from controlplane.agents.keys import Outliving, end_turn_that_would_outlive
from controlplane.effects import Effect
from controlplane.endpoints.membership import callers, spared_servers, task_processes
from controlplane.endpoints.observe import Observation
from controlplane.endpoints.transaction import Transaction
from controlplane.errors import ControlError, Refusal
from controlplane.harnesses.census import Census
from controlplane.processes.shells import runs_a_script
from controlplane.processes.table import Process, find_pinned, read_process
from controlplane.processes.terminal import Terminal
from controlplane.store import files
from controlplane.store.journal import Journal, Stopping
from controlplane.waiting import wait_for

_TOOL_GRACE = 2
_SCRIPT_GRACE = 2
_ROUNDS = 5


def describe_stop(txn: Transaction, seen: Observation, also: Sequence[Process] = ()) -> list[str]:
    """The steps of `stop_processes`, for a dry run."""
    doomed = task_processes(txn.view, seen.census, [*seen.agents, *also])
    saving = [f"save the screen to {txn.home.screen_path(txn.task_id)}"] if seen.agents else []
    return [*saving, *(f"stop {'agent' if each in seen.agents else 'process'} {each}" for each in doomed)]


def stop_processes(
    txn: Transaction,
    seen: Observation,
    *,
    may_kill: bool,
    also: Sequence[Process] = (),
    find_more: Callable[[Observation], Sequence[Process]] = lambda _: (),
    outliving: Outliving = "refuse",
) -> Observation:
    """Stop the agent, its tools, `also` and what `find_more` finds. Return the look that shows them gone.

    An agent that outlasts SIGTERM is an error, unless `may_kill`. If nothing had to be stopped, the result
    is `seen` itself.
    """
    for server in spared_servers(txn.view, seen.census):
        txn.warn(f"the task started {server}, which may serve others too and was left running")
    for round_number in range(_ROUNDS):
        doomed = task_processes(txn.view, seen.census, [*seen.agents, *also, *find_more(seen)])
        if not doomed:
            if txn.journal.state["stopping"]:
                txn.journal.put(stopping=None)
            return seen
        _spare_the_caller(txn, seen.census, doomed)
        cores = _agent_processes(seen)
        holder = next((agent for agent in seen.agents if agent.in_foreground), None)
        terminal: Stopping = {"holder": holder.pin, "flags": Terminal(holder.tty).flags()} if holder else {}
        txn.stage("stop", stopping={"agents": _pins(cores), "all": _pins(doomed), **terminal})
        if seen.agents:
            if not round_number:
                _save_screen(txn, seen)
            _stop_agents(txn, seen, holder, cores, doomed, may_kill, outliving)
        # Processes that keep starting others get no grace period from the third round on.
        stop_tools(txn, [each for each in doomed if each.again()], _TOOL_GRACE if round_number < 2 else 0)
        seen, also = txn.observe(), ()
    raise ControlError(
        "stop_unconfirmed", f"new processes of task {txn.task_id} keep appearing", stage="stop"
    )


def lingering_script(before: Observation) -> Process | None:
    """The script that had started a stopped agent, if it goes on. It may start another."""
    leaders = [before.census.table.get(agent.group) for agent in before.agents if agent.group != agent.pid]

    def scripts() -> list[Process]:
        return list(filter(runs_a_script, _survivors([leader for leader in leaders if leader])))

    return None if wait_for(lambda: not scripts(), _SCRIPT_GRACE) else next(iter(scripts()), None)


def stop_tools(txn: Transaction, tools: Sequence[Process], grace: float = _TOOL_GRACE) -> None:
    """SIGTERM, and SIGKILL for those that are still there after `grace` seconds."""
    if not tools:
        return
    txn.changed(Effect.OTHERS_STOPPED)
    for tool in tools:
        tool.signal(signal.SIGTERM, signal.SIGCONT)
    if not wait_until_gone(txn, tools, min(grace, txn.context.limits.exit_wait)):
        _kill(txn, tools)


def wait_until_gone(txn: Transaction, processes: Sequence[Process], timeout: float) -> bool:
    return wait_for(lambda: not _survivors(processes), timeout, longest_pause=txn.context.limits.poll)


def _stop_agents(
    txn: Transaction,
    seen: Observation,
    holder: Process | None,
    cores: Sequence[Process],
    doomed: Sequence[Process],
    may_kill: bool,
    outliving: Outliving,
) -> None:
    interrupted = end_turn_that_would_outlive(txn, seen, outliving)
    groups = {agent.group for agent in seen.agents}
    forcing = "relaunch" if txn.journal.state["intent"] == "running" else "exit"

    def done_or_stuck() -> bool:
        _drop_input(holder)
        # In the background, an agent that touches the terminal on its way out is only suspended again.
        return all(each.suspended and not each.in_foreground for each in _survivors(cores))

    with _terminal_handed_back(txn, holder):
        txn.changed(Effect.AGENT_SIGNALLED)
        for process in doomed:
            if process in cores or process.group in groups:
                process.signal(signal.SIGTERM, signal.SIGCONT)
        limits = txn.context.limits
        patience = min(limits.settle_wait, limits.exit_wait) if may_kill else limits.exit_wait
        if not wait_for(done_or_stuck, patience, longest_pause=limits.poll) and not may_kill:
            raise ControlError(
                "exit_unconfirmed",
                f"exit-delivered {txn.task_id} interrupt={'delivered' if interrupted else 'not-needed'} "
                f"exit-command=delivered agent-state=alive exit=unconfirmed; the agent did not stop within "
                f"{patience:g} s of SIGTERM and is still running: {', '.join(map(str, _survivors(cores)))}",
                next_step=next_steps.control(txn.task_id, forcing, "--force"),
            )
        _kill(txn, cores)
    txn.context.effects.forget(Effect.AGENT_SIGNALLED)
    txn.changed(Effect.AGENT_STOPPED)


@contextlib.contextmanager
def _terminal_handed_back(txn: Transaction, holder: Process | None) -> Iterator[None]:
    """Make the terminal sane before its agent ends: bash keeps whatever modes a program leaves it."""
    _drop_input(holder)
    Terminal(holder.tty if holder else None).make_sane()
    try:
        yield
    finally:
        return_terminal(txn.journal)
        # A terminal ends with its session's leader, and then its name may go to another pane.
        leader = read_process(holder.session) if holder and not holder.again() else None
        if holder and leader and leader.tty == holder.tty:
            Terminal(holder.tty).reset_screen()


def return_terminal(journal: Journal) -> None:
    """Give an agent that has outlived a stop the terminal modes that the stop took from it."""
    stopping = journal.state["stopping"] or {}
    holder = find_pinned(stopping.get("holder"))
    if holder and holder.in_foreground and not Terminal(holder.tty).is_raw:
        Terminal(holder.tty).set_flags(stopping["flags"])


def _drop_input(holder: Process | None) -> None:
    """Discard what was typed at the agent and not read, which the shell would otherwise run."""
    if holder and (now := holder.again()) and now.in_foreground:
        Terminal(now.tty).drop_input()


def _kill(txn: Transaction, processes: Sequence[Process]) -> None:
    for process in processes:
        process.signal(signal.SIGKILL)
    if not wait_until_gone(txn, processes, max(txn.context.limits.settle_wait, 1)):
        left = ", ".join(map(str, _survivors(processes)))
        raise ControlError("stop_unconfirmed", f"{left} of task {txn.task_id} did not stop, even on SIGKILL")


def _agent_processes(seen: Observation) -> list[Process]:
    """Each agent, with the real program under it if it is a wrapper."""
    census, cores = seen.census, []
    for agent in seen.agents:
        job = [process for process in census.family([agent]) if process.group == agent.group]
        real = [process for process in job[1:] if census.harness_of(process)]
        if not real and runs_a_script(agent):
            # Any of the script's programs may be the real agent, so each is treated as one.
            scripts = {process.pid for process in job if runs_a_script(process)}
            real = [process for process in job if process.parent in scripts]
        cores += [agent, *real]
    return cores


def _spare_the_caller(txn: Transaction, census: Census, doomed: Sequence[Process]) -> None:
    caller = txn.context.caller
    if not caller.is_stopped_too and (among := [each for each in callers(caller, census) if each in doomed]):
        raise Refusal(
            "caller_in_task",
            f"this command runs under {among[0]}, which belongs to task {txn.task_id}",
            next_step="run it from another terminal",
        )


def _save_screen(txn: Transaction, seen: Observation) -> None:
    if (screen := txn.view.screen(seen.where.pane)) is None:
        return
    path = txn.home.screen_path(txn.task_id)
    try:
        files.private_folder(path.parent)
        files.write_private(path, screen.rstrip() + "\n", durable=False)
    except (OSError, files.BadFile) as error:
        txn.warn(f"the screen was not saved: {error}")


def _survivors(processes: Sequence[Process]) -> list[Process]:
    return [now for process in processes if (now := process.again())]


def _pins(processes: Sequence[Process]) -> list[str]:
    return [process.pin for process in processes]
