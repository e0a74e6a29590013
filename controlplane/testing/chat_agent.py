"""A double of a chat agent: a box that takes pastes, turns that take time, and questions.

It logs as `controlplane/testing/standin.py` does. The last line of a message chooses its turn:

    hold         until `<pid>.release` exists beside its log, or Escape is pressed
    tool         the same, in a call of a tool; only here does Escape show in the transcript
    for SECONDS  as long as that, unless Escape is pressed
    ask          a question, answered with 1 (once), 2 (always) or 3 (no)
    menu         a numbered menu that no pattern of its harness knows; a number moves the mark, Enter picks
    say TEXT     it ends with that reply
    limit        it ends at a usage limit, which resets in an hour
    error        it ends in a server's error
    job          it ends with a background job, which runs until `<pid>.release` exists
    /clear       none: it opens another conversation
    /quit        it exits with status 0
    die          it exits with status 1
    !COMMAND     as long as that shell command runs

With `--plugin-dir` it runs hooks as claude does, and so none on Escape. With `--transcript` it keeps one as
claude does, in which each turn takes 1,000 tokens and gives 100.

`behaviour.json` may set `trust` (ask about the folder first), `turn` (seconds), `screen` (text in place of
its own), `die_after` (bytes of input), `drops_arrows` (so many at each question), `inbox` (a file that gets
every message), `diary` (a file that gets the time of every event, and of each turn's beginning and end),
`text_row` (a choice that takes digits as text while it is marked),
`on_term`, `term_status`,
`resets_in` (seconds, for a limit) and `script` (for words in a message, the turns that the message
stands for).

With `model` there, the address of the lab's mock, that model chooses every turn instead. It is sent the
transcript, its shell commands are run, any other tool shows the menu, and the tokens are those that it gives.
"""

import json
import os
import re
import select
import signal
import subprocess
import sys
import termios
import threading
import time
import tty
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

FOLDER = os.path.dirname(os.path.realpath(sys.argv[0]))
LOG = f"{FOLDER}/agents/{os.getpid()}"
PASTE, PASTED = b"\x1b[200~", b"\x1b[201~"
TRUST = "Do you trust this folder?\r\n 1. Yes\r\n 2. No"
ALLOW = "Allow this command?\r\n 1. Yes, once\r\n 2. Yes, always\r\n 3. No"
MENU = "Which colour?\r\n>1. Amber\r\n 2. Teal\r\n 3. Plum"
WORKTREE = os.getcwd()
diary = os.devnull


def argument(flag: str) -> str | None:
    return sys.argv[sys.argv.index(flag) + 1] if flag in sys.argv else None


def note(event: str) -> None:
    with open(diary, "a") as file:
        file.write(json.dumps([os.getpid(), WORKTREE, event, time.time()]) + "\n")


def log(event: str, **facts: object) -> None:
    note(event)
    with open(f"{LOG}.log", "a") as file:
        file.write(json.dumps({"event": event, **facts}) + "\n")


def ask_model(address: str, transcript: str) -> dict[str, Any]:
    """The model's next message, put together from its stream."""
    from urllib.request import ProxyHandler, build_opener  # late, since it would double every start

    with open(transcript) as file:
        history = [{"role": line["type"], **line["message"]} for line in map(json.loads, file)]
    request = {"model": "claude-sonnet-4-5", "tools": [{"name": "Bash"}], "messages": history}
    with build_opener(ProxyHandler({})).open(
        f"{address}/v1/messages", json.dumps(request).encode()
    ) as stream:
        opening, *events = (json.loads(line[5:]) for line in stream if line.startswith(b"data:"))
    message: dict[str, Any] = opening["message"]
    for event in events:
        delta = event.get("delta", {})
        if "content_block" in event:
            message["content"].append(event["content_block"])
        elif "text" in delta:
            message["content"][-1]["text"] += delta["text"]
        elif "partial_json" in delta:
            message["content"][-1]["input"] = json.loads(delta["partial_json"])
        elif "stop_reason" in delta:
            message.update(delta, usage=event["usage"])
    return message


class Chat:
    def __init__(self, behaviour: dict[str, Any], opening: list[str]) -> None:
        self.behaviour, self.queue = behaviour, opening
        self.question = TRUST if behaviour.get("trust") else ""
        self.box = self.unread = b""
        self.downs = 0
        self.said: list[str] = []
        self.turn_is_over: Callable[[], bool] | None = None
        self.turn = ""
        self.has_job = False
        self.resets_at: int | None = None
        self.conversation = argument("--new") or argument("--resume")

    def hook(self, event: str, **facts: object) -> None:
        if folder := argument("--plugin-dir"):
            with open(f"{folder}/hooks/hooks.json") as file:
                groups = json.load(file)["hooks"].get(event, ())
            payload = json.dumps({"session_id": self.conversation, "hook_event_name": event, **facts})
            for hook in (hook for group in groups for hook in group["hooks"]):
                subprocess.run(hook["command"], shell=True, input=payload.encode(), check=True)

    @property
    def transcript(self) -> str:
        folder = os.path.expanduser(f"~/.claude/projects/{re.sub('[^A-Za-z0-9]', '-', os.getcwd())}")
        return f"{folder}/{self.conversation}.jsonl"

    def transcribe(self, kind: str, message: dict[str, Any], **more: object) -> None:
        if "--transcript" in sys.argv:
            os.makedirs(os.path.dirname(self.transcript), exist_ok=True)
            about = {"sessionId": self.conversation, "cwd": os.getcwd(), "timestamp": datetime.now(UTC)}
            with open(self.transcript, "a") as file:
                print(json.dumps({"type": kind, "message": message, **about, **more}, default=str), file=file)

    def reply(self, text: str, **more: object) -> None:
        message = {"id": os.urandom(8).hex(), "model": "claude-sonnet-4-5", "stop_reason": "end_turn"}
        usage = {"model": "<synthetic>"} if more else {"usage": {"input_tokens": 1000, "output_tokens": 100}}
        self.transcribe(
            "assistant", {**message, **usage, "content": [{"type": "text", "text": text}]}, **more
        )

    def consult_the_model(self) -> None:
        """Until it asks for no more commands. `turn` then says how the turn ends."""
        from urllib.error import HTTPError

        while True:
            try:
                message = ask_model(self.behaviour["model"], self.transcript)
            except HTTPError as refusal:
                self.resets_at = json.load(refusal)["error"].get("resets_at")
                self.turn = "limit" if refusal.code == 429 else "error"
                return
            self.transcribe("assistant", message)
            call = message["content"][-1]
            if call["type"] != "tool_use":
                return
            if call["name"] != "Bash":
                self.hook("PermissionRequest")
                self.question = MENU
                self.paint()
                return
            ran = subprocess.run(call["input"]["command"], shell=True, input=b"", capture_output=True)
            self.transcribe("user", {"content": [{"type": "tool_result", "content": repr(ran)}]})

    @property
    def row(self) -> int:
        """The selected answer."""
        return 1 + max(self.downs - int(self.behaviour.get("drops_arrows", 0)), 0)

    def paint(self) -> None:
        draft = self.box.decode(errors="replace")
        draft = draft if draft.isprintable() and len(draft) < 50 else f"[{len(self.box)} bytes]"
        status = "\x1b[33mworking (esc to stop)\x1b[0m" if self.turn_is_over else ""
        status = status or ("1 job runs" if self.has_job else "")
        question = self.question
        if self.row > 1:
            question = question.replace(">1.", " 1.").replace(f" {self.row}.", f">{self.row}.")
        box = question or f"{status}\r\n\x1b[2m{'-' * 30}\x1b[0m\r\nchat> {draft}"
        screen = self.behaviour.get("screen") or "\r\n".join([*self.said[-8:], box])
        os.write(1, f"\x1b[H\x1b[2J\x1b[1ma stand-in agent\x1b[0m\r\n{screen}".encode())

    def take(self, data: bytes) -> None:
        self.unread += data
        while self.unread:
            if self.unread.startswith(PASTE):
                text, ended, rest = self.unread[len(PASTE) :].partition(PASTED)
                if not ended:
                    return
                self.box, self.unread = self.box + text.replace(b"\r", b"\n"), rest
            elif len(self.unread) > 1 and PASTE.startswith(self.unread):
                return
            else:
                key, self.unread = self.unread[:1], self.unread[1:]
                self.press(key)

    def press(self, key: bytes) -> None:
        if self.question:
            if key == b"B":  # the end of the down arrow
                self.downs += 1
            elif key == b"A":
                self.downs -= 1
            elif key.isdigit() and self.row == self.behaviour.get("text_row"):
                log("typed", key=key.decode())
            elif self.question == MENU and key.isdigit():
                self.downs = int(key) - 1
            elif key in (b"1", b"2", b"3", b"\r"):
                log("answer", key=key.decode(), question=self.question.partition("\r")[0], row=self.row)
                self.question, self.downs = "", 0
                if self.turn_is_over:
                    self.hook("PostToolUse")
        elif key == b"\x1b":
            note("escape")
            if self.turn_is_over and self.turn == "tool":
                self.transcribe("user", {"content": "[Request interrupted by user for tool use]"})
            self.turn_is_over = None
        elif key != b"\r":
            self.box += key
        elif self.box:
            log("submit", text=(text := self.box.decode(errors="replace")))
            with open(self.behaviour.get("inbox", os.devnull), "a") as inbox:
                inbox.write(json.dumps([os.getpid(), os.getcwd(), text]) + "\n")
            self.queue.append(text)
            self.box = b""

    def advance(self) -> bool:
        """Return whether anything has changed."""
        if self.has_job and os.path.exists(f"{LOG}.release"):
            self.has_job = False
            self.queue.append("The job is done.")
        if self.question or not (self.turn_is_over() if self.turn_is_over else self.queue):
            return False
        if self.turn_is_over:
            self.end()
        if self.queue:
            self.begin(self.queue.pop(0).strip())
        else:
            log("idle", time=time.time())
        return True

    def end(self) -> None:
        note("ended")
        self.turn_is_over, self.has_job = None, self.has_job or self.turn == "job"
        if self.turn == "limit":
            self.reply("Too many requests.", isApiErrorMessage=True, apiErrorStatus=429)
            reset = self.resets_at or int(time.time()) + self.behaviour.get("resets_in", 3600)
            self.hook("StopFailure", error="rate_limit", resets_at=reset)
        elif self.turn == "error":
            self.reply("The server failed.", isApiErrorMessage=True, apiErrorStatus=500)
            self.hook("StopFailure", error="server_error")
        else:
            if "model" not in self.behaviour:
                self.reply(self.turn[4:].replace("\\n", "\n") if self.turn.startswith("say ") else "Done.")
            self.hook("Stop", background_tasks=[{"type": "shell"}] if self.has_job else [])

    def begin(self, message: str) -> None:
        last, end = message.rpartition("\n")[2], time.time() + self.behaviour.get("turn", 0.3)
        scripted = (turns for words, turns in self.behaviour.get("script", {}).items() if words in message)
        last, *later = next(scripted, [last])
        self.queue[:0] = later
        self.said.append(f"\x1b[36myou:\x1b[0m {message.splitlines()[0][:70]}")
        if last == "/quit":
            sys.exit(0)
        if last == "/clear":
            self.conversation = f"cleared-{os.urandom(4).hex()}"
            self.hook("SessionStart", source="clear")
            return
        if re.fullmatch(r"for [\d.]+", last):
            end = time.time() + float(last[4:])
        note("began")
        self.turn, self.turn_is_over = last, lambda: time.time() > end
        self.hook("UserPromptSubmit", prompt=message)
        self.transcribe("user", {"content": message})
        if last == "die":
            sys.exit(1)
        if "model" in self.behaviour:
            (talk := threading.Thread(target=self.consult_the_model, daemon=True)).start()
            self.turn_is_over = lambda: not talk.is_alive()
        elif last in ("ask", "menu"):
            self.question = ALLOW if last == "ask" else MENU
            self.hook("PermissionRequest")
        elif last in ("hold", "tool"):
            if last == "tool":
                call = {"id": os.urandom(8).hex(), "model": "m", "content": [{"type": "tool_use"}]}
                self.transcribe("assistant", call)
            self.turn_is_over = lambda: os.path.exists(f"{LOG}.release")
        elif last.startswith("!"):
            quiet = subprocess.DEVNULL
            tool = subprocess.Popen(last[1:], shell=True, stdin=quiet, stdout=quiet, stderr=quiet)
            self.turn_is_over = lambda: tool.poll() is not None and time.time() > end

    def run(self) -> None:
        left = int(self.behaviour.get("die_after", sys.maxsize))
        self.hook("SessionStart", source="resume" if argument("--resume") else "startup")
        self.advance()
        self.paint()
        log("ready")
        while left:
            pause = 0.1 if (self.turn_is_over or self.has_job) and not self.question else None
            if typed := select.select([0], [], [], pause)[0]:
                if not (data := os.read(0, min(left, 1 << 16))):
                    return
                log("input", hex=data.hex())
                left -= len(data)
                self.take(data)
            if self.advance() or typed:
                self.paint()


def main() -> None:
    global diary
    if sys.argv[1:] == ["--help"]:
        print("--say TEXT, --new ID, --resume ID, --plugin-dir FOLDER, --transcript")
        return
    with open(f"{FOLDER}/behaviour.json") as file:
        behaviour = json.load(file)
    diary = behaviour.get("diary", diary)
    log("start", argv=sys.argv, cwd=os.getcwd(), environment=dict(os.environ), time=time.time())

    def on_term(number: int, _frame: object) -> None:
        log("signal", number=number)
        os.system(behaviour.get("on_term", ""))
        sys.exit(behaviour.get("term_status", 128 + number))

    signal.signal(signal.SIGTERM, on_term)
    cooked = termios.tcgetattr(0)
    tty.setraw(0)
    os.write(1, b"\x1b[?2004h")
    try:
        Chat(behaviour, [sys.argv[-1]] if sys.argv[-2:-1] == ["--say"] else []).run()
    finally:
        os.write(1, b"\x1b[?2004l\r\n")
        termios.tcsetattr(0, termios.TCSANOW, cooked)


if __name__ == "__main__":
    main()
