"""Doubles that write transcripts in the shapes of the real programs. `fm-lab agents` tries the real ones."""

import hashlib
import itertools
import json
import re
import sqlite3
import time
from datetime import UTC, datetime

import pytest

from controlplane.harnesses.builtin import BUILT_IN

MODEL = "claude-sonnet-4-5"
_numbers = itertools.count(1)


class Writer:
    """One conversation. Each response takes 1,000 fresh tokens and 200 cached ones, and gives 30."""

    def __init__(self, user, worktree, at=None, parent=None):
        self.user, self.worktree, self.parent = user, str(worktree), parent
        self.id = f"{next(_numbers):08x}-0000-4000-8000-000000000000"
        self.at = at or (parent.at if parent else time.time())
        self.name = type(self).__name__.lower()
        self.harness = next(each for each in BUILT_IN if each.name == self.name)
        self.dashed = re.sub(r"[^A-Za-z0-9]", "-", self.worktree)
        self.begin()

    def now(self):
        self.at += 0.01
        return datetime.fromtimestamp(self.at, UTC).isoformat(timespec="milliseconds")

    def write(self, entry):
        self.append(json.dumps(entry) + "\n")

    def append(self, text):
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.path.open("a") as file:
            file.write(text)

    def turn(self, text, **options):
        self.ask()
        self.answer(text, **options)
        return self

    def delegate(self, text):
        self.at = type(self)(self.user, self.worktree, parent=self).turn(text).at


class Claude(Writer):
    def begin(self):
        self.path = self.user / f".claude/projects/{self.dashed}/{self.id}.jsonl"
        if self.parent:
            self.path = self.parent.path.with_suffix("") / f"subagents/agent-{self.id}.jsonl"
        self.write({"type": "mode", "sessionId": self.id})

    def line(self, kind, message, **more):
        about = {"sessionId": (self.parent or self).id, "cwd": self.worktree, "timestamp": self.now()}
        self.write({"type": kind, "isSidechain": bool(self.parent), "message": message, **about, **more})

    def ask(self, text="Go on", **more):
        self.line("user", {"content": text}, **more)

    def answer(self, *texts, tool=False, model=MODEL):
        blocks = [
            {"type": "thinking", "thinking": "Hmm"},
            *({"type": "text", "text": each} for each in texts),
        ]
        if tool:
            blocks.append({"type": "tool_use", "name": "Bash"})
        message = {"id": f"msg_{next(_numbers)}", "model": model}
        for block in blocks:
            last = block is blocks[-1]
            usage = {"input_tokens": 1000, "cache_read_input_tokens": 200, "output_tokens": 30 if last else 1}
            reason = ("tool_use" if tool else "end_turn") if last else None
            self.line("assistant", {**message, "content": [block], "usage": usage, "stop_reason": reason})

    def interrupt(self):
        self.ask([{"type": "text", "text": "[Request interrupted by user]"}])

    def fail(self, status, text):
        message = {"id": "e", "model": "<synthetic>", "content": [{"type": "text", "text": text}]}
        self.line("assistant", message, isApiErrorMessage=True, apiErrorStatus=status)


class Codex(Writer):
    USAGE = {"input_tokens": 1200, "cached_input_tokens": 200, "output_tokens": 30, "total_tokens": 1230}  # noqa: RUF012
    itemised = True

    def begin(self):
        self.path = self.user / f".codex/sessions/2026/01/02/rollout-2026-01-02T03-04-05-{self.id}.jsonl"
        self.responses = 0
        meta = {"id": self.id, "cwd": self.worktree, "timestamp": self.now(), "source": "cli"}
        if self.parent:
            meta.update(
                source={"subagent": {}}, forked_from_id=self.parent.id, parent_thread_id=self.parent.id
            )
        self.line("session_meta", **meta)
        if self.parent:
            self.responses, self.itemised = self.parent.responses, self.parent.itemised
            for line in self.parent.path.read_text().splitlines():
                self.write({**json.loads(line), "timestamp": self.now()})
            self.at += 2

    def line(self, kind, **payload):
        self.write({"timestamp": self.now(), "type": kind, "payload": payload})

    def ask(self):
        self.line("event_msg", type="task_started")
        self.line("turn_context", model=MODEL)

    def answer(self, text, tool=False):
        self.responses += 1
        total = {key: count * self.responses for key, count in self.USAGE.items()}
        if self.itemised:
            ids = {"thread_id": self.id, "response_id": f"r{next(_numbers)}"}
            self.line("token_usage_record", **ids, model=MODEL, usage=self.USAGE, thread_token_usage=total)
        for info in (None, *[{"total_token_usage": total, "last_token_usage": self.USAGE}] * 2):
            self.line("event_msg", type="token_count", info=info)
        if not tool:
            self.line("event_msg", type="task_complete", last_agent_message=text)

    def interrupt(self):
        self.line("event_msg", type="turn_aborted")

    def fail(self, status, text):
        cause = "usage_limit_exceeded" if status == 429 else "other"
        self.line("event_msg", type="task_complete", error={"message": text, "codex_error_info": cause})


class Copilot(Writer):
    def begin(self):
        self.path = self.user / f".copilot/session-state/{(self.parent or self).id}/events.jsonl"
        if not self.parent:
            self.line(
                "session.start", sessionId=self.id, startTime=self.now(), context={"cwd": self.worktree}
            )

    def line(self, kind, **data):
        agent = {"agentId": self.id} if self.parent else {}
        self.write({"type": kind, "data": data, "timestamp": self.now(), **agent})

    def ask(self):
        self.line("user.message", content="Go on")

    def answer(self, text, tool=False):
        accounting = {"sourceSessionId": (self.parent or self).id, "sequence": next(_numbers)}
        usage = {"model": MODEL, "inputTokens": 1200, "cacheReadTokens": 200, "outputTokens": 30}
        self.line("session.usage_record", usage={**usage, "accounting": accounting})
        self.line("assistant.message", content=text, toolRequests=[{"name": "bash"}] if tool else [])
        self.line("assistant.turn_end")

    def interrupt(self):
        self.line("abort", reason="user_abort")

    def fail(self, status, text):
        self.line("session.error", message=text, statusCode=status)


class Gemini(Writer):
    def begin(self):
        name = f"{self.parent.id}/{self.id}" if self.parent else f"session-2026-01-02T03-04-{self.id[:8]}"
        self.path = self.user / f".gemini/tmp/project/chats/{name}.jsonl"
        self.path.parent.mkdir(parents=True, exist_ok=True)
        index = self.user / ".gemini/projects.json"
        projects = json.loads(index.read_text())["projects"] if index.exists() else {}
        index.write_text(json.dumps({"projects": {**projects, self.worktree: "project"}}))
        head = {"sessionId": self.id, "projectHash": hashlib.sha256(self.worktree.encode()).hexdigest()}
        self.write({**head, "startTime": self.now(), "kind": "subagent" if self.parent else "main"})
        self.line("user", [{"text": "<session_context>"}])

    def line(self, kind, content, **more):
        entry = {
            "id": f"m{next(_numbers)}",
            "timestamp": self.now(),
            "type": kind,
            "content": content,
            **more,
        }
        self.write(entry)
        self.write({"$set": {"lastUpdated": self.now()}})
        return entry

    def ask(self):
        self.asked = self.line("user", [{"text": "Go on"}])["id"]

    def answer(self, text, tool=False):
        tokens = {"input": 1200, "cached": 200, "output": 25, "thoughts": 5}
        entry = self.line("gemini", text, tokens=tokens, model=MODEL)
        if tool:
            self.write({**entry, "toolCalls": [{"name": "run_shell_command"}]})

    def interrupt(self):
        self.line("info", "Request cancelled.")

    def fail(self, status, text):
        self.write({"$rewindTo": self.asked})
        self.line("error", f"[API Error: {status} {text}]")
        self.line("info", "This request failed.")


class Opencode(Writer):
    def begin(self):
        self.path = self.user / ".local/share/opencode/opencode.db"
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.insert(
            "session",
            id=self.id,
            parent_id=self.parent and self.parent.id,
            directory=self.worktree,
            time_created=int(self.at * 1000),
        )

    def insert(self, table, **row):
        database = sqlite3.connect(self.path, isolation_level=None)
        database.execute("PRAGMA synchronous = OFF")
        database.execute(f"CREATE TABLE IF NOT EXISTS {table} ({', '.join(row)})")
        database.execute(f"INSERT INTO {table} VALUES ({', '.join('?' * len(row))})", list(row.values()))
        database.close()

    def line(self, role, text, **data):
        self.now()
        name, at = f"msg_{next(_numbers):08}", int(self.at * 1000)
        nothing = {"input": 0, "output": 0, "cache": {"read": 0}}
        about = {
            "role": role,
            "time": {"created": at, "completed": at},
            "modelID": MODEL,
            "providerID": "own",
        }
        data = json.dumps({**about, "tokens": nothing, **data})
        self.insert("message", id=name, session_id=self.id, time_created=at, time_updated=at, data=data)
        self.insert("part", id=name, message_id=name, data=json.dumps({"type": "text", "text": text}))

    def ask(self):
        self.line("user", "Go on")

    def answer(self, text, tool=False):
        tokens = {"input": 1000, "output": 25, "reasoning": 5, "cache": {"read": 200, "write": 0}}
        self.line("assistant", text, tokens=tokens, finish="tool-calls" if tool else "stop")

    def interrupt(self):
        self.line("assistant", "Half", error={"name": "MessageAbortedError"})

    def fail(self, status, text):
        self.line(
            "assistant", "", error={"name": "APIError", "data": {"message": text, "statusCode": status}}
        )


class Pi(Writer):
    def begin(self):
        self.path = self.user / f".pi/agent/sessions/-{self.worktree.replace('/', '-')}--/1_{self.id}.jsonl"
        self.write({"type": "session", "id": self.id, "timestamp": self.now(), "cwd": self.worktree})
        self.leaf = None

    def line(self, kind="message", **more):
        parent, self.leaf = self.leaf, f"{next(_numbers):08x}"
        self.write({"type": kind, "id": self.leaf, "parentId": parent, "timestamp": self.now(), **more})

    def respond(self, reason, text="", usage=None, **more):
        said = {"role": "assistant", "content": [{"type": "text", "text": text}], "model": MODEL}
        self.line(message={**said, "stopReason": reason, "usage": usage or {"input": 0}, **more})

    def ask(self):
        self.line(message={"role": "user", "content": "Go on"})

    def answer(self, text, tool=False):
        self.respond("toolUse" if tool else "stop", text, {"input": 1000, "cacheRead": 200, "output": 30})

    def delegate(self, text):
        self.line("compaction", summary=text, usage={"input": 1000, "cacheRead": 200, "output": 30})

    def interrupt(self):
        self.respond("aborted", "Half")

    def fail(self, status, text):
        self.respond("error", errorMessage=f"{status}: {text}")


class Qwen(Writer):
    def begin(self):
        self.path = self.user / f".qwen/projects/{self.dashed}/chats/{self.id}.jsonl"

    def line(self, kind, **more):
        about = {"uuid": f"u{next(_numbers)}", "sessionId": self.id, "cwd": self.worktree}
        self.write({"type": kind, "timestamp": self.now(), **about, **more})

    def log(self, name, prompt="########0", **event):
        event = {"event.name": f"qwen-code.{name}", "prompt_id": self.id + prompt, "model": MODEL, **event}
        self.line("system", subtype="ui_telemetry", systemPayload={"uiEvent": event})

    def ask(self):
        self.line("user", message={"parts": [{"text": "Go on"}]})

    def delegate(self, text, prompt="#helper#0"):
        tokens = {"input_token_count": 1200, "cached_content_token_count": 200, "output_token_count": 30}
        self.log("api_response", prompt, response_text=text, **tokens)

    def answer(self, text, tool=False):
        self.delegate(text, "########0")
        parts = [{"text": "Hmm", "thought": True}, {"text": text}, *([{"functionCall": {}}] if tool else [])]
        self.line("assistant", message={"parts": parts}, usageMetadata={"promptTokenCount": 1200})

    def interrupt(self):
        self.line("assistant", message={"parts": [{"text": "Half"}]})

    def fail(self, status, text):
        self.log("api_error", error_message=text, status_code=status)


WRITERS = {each.__name__.lower(): each for each in Writer.__subclasses__()}


@pytest.fixture
def user(tmp_path, monkeypatch):
    """The HOME of the agents and of the caller, with no variable that moves a store."""
    from controlplane.harnesses.stores import VARIABLES

    for name in VARIABLES:
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
    return tmp_path / "user"


@pytest.fixture
def worktree(tmp_path):
    (tmp_path / "my.tree").mkdir()
    return (tmp_path / "my.tree").resolve()


@pytest.fixture
def begin(user, worktree):
    """Begins a conversation with the named program."""
    return lambda name, folder=worktree, at=None: WRITERS[name](user, folder, at)


@pytest.fixture(params=WRITERS)
def program(request):
    return request.param
