"""A client of `fm-fleet mcp`. One server serves a whole round, and takes calls from every thread at once."""

from __future__ import annotations

import itertools
import json
import os
import threading
from concurrent.futures import Future
from typing import Any

from controlplane.testing import Sandbox
from lab.soak import nursery, python_calls
from lab.soak.commands import FLEET, HANG_SECONDS, Command, Ending

SIGNATURE = "command mcp"
_TOOLS = (
    *("status", "wait", "peek", "reply", "diff", "path", "log", "spawn", "send", "check", "update", "land"),
    *("interrupt", "sleep", "exit", "relaunch", "teardown"),
)
_TOOLS_ON_THE_HOME = ("status", "report", "conflicts", "doctor", "recover")


def offers(command: Command) -> bool:
    tools = _TOOLS_ON_THE_HOME if command.task == FLEET else _TOOLS
    return command.name in tools and "--force" not in command.words


class Supervisor:
    def __init__(self, sandbox: Sandbox, parent: nursery.Nursery) -> None:
        self._sandbox, self._nursery = sandbox, parent
        self._errors = sandbox.root / "mcp.log"
        self._numbers = itertools.count()
        self._awaited: dict[int, Future[dict[str, Any]]] = {}
        self._starting, self._writing = threading.Lock(), threading.Lock()
        self._requests: int | None = None

    def call(self, command: Command) -> Ending:
        on_a_task = command.task != FLEET
        arguments = python_calls.keywords(command.name, command.words, on_a_task=on_a_task)
        arguments |= {"task": command.task} if on_a_task else {}
        try:
            with self._starting:
                if self._requests is None:
                    self._start()
            answer = self._ask("tools/call", name=command.name, arguments=arguments)
        except TimeoutError:
            return Ending("hung", self._errors.read_text())
        except (EOFError, BrokenPipeError):
            return Ending("crashed", f"the MCP server has ended: {self._errors.read_text()}")
        if "result" not in answer:
            return Ending("crashed", str(answer))
        return Ending.of(answer["result"]["structuredContent"])

    def close(self) -> None:
        if self._requests is not None:
            os.close(self._requests)

    def _start(self) -> None:
        (requests, self._requests), (answers, theirs) = os.pipe(), os.pipe()
        env = {**self._sandbox.env, "GIT_COMMITTER_NAME": SIGNATURE}
        with open(requests), open(theirs, "w"), self._errors.open("w") as errors:
            argv = ["fm-fleet", "mcp", "--allow-changes"]
            self._nursery.start(_serve, argv, env, [requests, theirs, errors.fileno()])
        threading.Thread(target=self._listen, args=[answers], daemon=True).start()
        client = {"name": "soak", "version": "1"}
        self._ask("initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo=client)
        self._tell(method="notifications/initialized")

    def _ask(self, method: str, **parameters: object) -> dict[str, Any]:
        answer = self._awaited[number := next(self._numbers)] = Future()
        self._tell(id=number, method=method, params=parameters)
        return answer.result(HANG_SECONDS)

    def _tell(self, **message: object) -> None:
        assert self._requests is not None
        with self._writing, open(self._requests, "w", closefd=False) as pipe:
            print(json.dumps({"jsonrpc": "2.0", **message}), file=pipe)

    def _listen(self, answers: int) -> None:
        with open(answers) as pipe:
            for message in map(json.loads, pipe):
                if "id" in message:
                    self._awaited.pop(message["id"]).set_result(message)
        for answer in list(self._awaited.values()):
            answer.set_exception(EOFError())


def _serve() -> None:
    from controlplane.cli.fleet import main

    nursery.current.supply_workers()
    main()
