"""The harnesses that need no configuration."""

# ruff: noqa: RUF001  (the patterns hold the glyphs that these programs draw)

from controlplane.harnesses import variables
from controlplane.harnesses.harness import CLICK, TRUST, Harness

_MODEL = ("--model", "{model}")
_SESSION_ID = ("--session-id", "{conversation}")
_RESUME = ("--resume", "{conversation}")
_UP_TO_MAX = ("low", "medium", "high", "xhigh", "max")
_RESTARTING = r"^.* is restarting to apply the trust changes"
_ESC_TO_INTERRUPT = r"(^ *|[·•(] ?)esc to interrupt"
_TURN_HOOKS = {
    "SessionStart": "opened",
    "UserPromptSubmit": "began",
    "PermissionRequest": "asked",
    "PostToolUse": "continued",
    "Stop": "ended",
}


def _draft(sign: str, empty: str) -> str:
    """The box is the last line to begin with `sign`. A sign of shell mode counts as a draft."""
    return rf"^{sign}(?!(?<!!){empty})(?!(.*\n)+{sign})"


def _answer(when: str, yes: str, no: str = "") -> dict[str, object]:
    return {"when": when, "yes": yes.split(), "no": no.split()}


# A dialog is known by a line of its own or by its choices, so that a brief which quotes it is not one.

_CLAUDE_HINTS = "Press up to edit queued.*|Send a message to try again *"
_CLAUDE = Harness(
    "claude",
    programs=["claude"],
    packages=["@anthropic-ai/claude-code/cli.js", "claude/versions/*"],
    environment={"CLAUDE_CODE_ENABLE_PROMPT_SUGGESTION": "false"},
    variables=variables.CLAUDE,
    unattended=["--dangerously-skip-permissions"],
    model=_MODEL,
    effort=["--effort", "{effort}"],
    efforts=_UP_TO_MAX,
    new_conversation=_SESSION_ID,
    resume=_RESUME,
    history="claude",
    hook_format="claude",
    hooks={**_TURN_HOOKS, "PostToolUseFailure": "continued", "StopFailure": "failed"},
    # With a draft in the box, nothing on the screen tells a turn from none.
    ready=rf'^─.*\n❯\s*(Try ".*|{_CLAUDE_HINTS})?\n─',
    draft=rf'^─.*\n(!|❯(?!\s*(Try ".*"|{_CLAUDE_HINTS})? *\n─))|^─+ ↑ \d+ more ─',
    queues=True,
    working=rf"{_ESC_TO_INTERRUPT}|^\S \w+… +\(\d+[smh]",
    background=r"^─+\n.* · (↓ to manage|\d+ shells?\b).*\s*\Z",
    popup=r"^ +❯ /\S+.*  \S(.*\n)+─.*\n❯\s/",
    blocked=[
        # With no mark, and the box below it, it is only a reply that offers choices.
        r"Do you want to .*\?[\s│]*(❯ 1\. Yes|  1\. Yes(?!(.*\n)+─.*\n❯.*\n(.*\n)*─))",
        r"(?i)^ *(\S+ to navigate · )?enter to select · .*esc to cancel",
    ],
    answers=[
        _answer(r"Do you want to .*\?[\s│]*[❯ ] 1\. Yes[ │]*$", "1", "escape"),
        _answer(r"^[ │]*❯ (\d\. )?Yes, I trust this \w+[ │]*$", "enter", "escape"),
        _answer(r"^ *❯ No, exit *\n *Yes, I trust this \w+ *$", "down enter", "escape"),
    ],
    dialogs={
        TRUST: r"^[ │❯]*(\d\. )?Yes, I trust this \w+[ │]*$|^[ │]*Do you trust the files in",
        "bypass permissions": r"^[ │❯]*(\d\. )?Yes, I accept[ │]*$",
        "API key": r"^[ │]*Do you want to use this API key\?",
        "first-run set-up": r"^ *(Choose the text style that looks best|Select login method:)",
        "background work": r"^[ │]*Background work is running[ │]*$",
    },
)

_CODEX = Harness(
    "codex",
    programs=["codex"],
    packages=["@openai/codex/bin/codex.js"],
    daemon_commands=["app-server"],
    standalone_flag="--no-daemon",
    variables=variables.CODEX,
    unattended=["--dangerously-bypass-approvals-and-sandbox"],
    model=_MODEL,
    effort=["-c", 'model_reasoning_effort="{effort}"'],
    resume=["resume", "{conversation}"],
    history="codex",
    hook_format="codex",
    hooks={**_TURN_HOOKS, "PreToolUse:request_user_input": "asked", "Interrupt": "interrupted"},
    # Its box is there before the trust dialog; the footer comes after it.
    starting=r"^› Ask Codex.*\n[─\s]*\? for shortcuts\s*\Z",
    ready=r"^  (\S.* · [/~]|.*\d% context left)",
    draft=_draft("[›!]", " Ask Codex to do anything *$"),
    queues=True,
    working=_ESC_TO_INTERRUPT,
    background=r"^ +\d+ background terminals? running\b.*\n[─\s]*›",
    popup=r"^› /\S+  +\S(.*\n)+› /\S* *$",
    blocked=[r"^› 1\. Yes, proceed|^  1\. Yes, proceed(?!(.*\n)+› (?!\d+\.))"],
    answers=[
        _answer(r"^[› ] 1\. Yes, proceed \(y\)", "y", "escape"),
        _answer(r"^› 1\. Trust and continue *$", "enter"),
    ],
    dialogs={
        TRUST: r"^[ ›]*1\. Trust and continue *$|^ *Do you trust the contents of this directory\?",
        "sign-in": r"^[ ›>]*1\. Sign in with ChatGPT",
        "update": r"^[ ›]*1\. Update now",
    },
)

_OPENCODE = Harness(
    "opencode",
    programs=["opencode"],
    packages=["opencode-ai/bin/.opencode"],
    variables=variables.OPENCODE,
    unattended_environment={"OPENCODE_CONFIG_CONTENT": '{"permission":{"*":"allow"}}'},
    model=_MODEL,
    prompt=["--prompt", "{prompt}"],
    resume=["--session", "{conversation}"],
    resume_types_prompt=True,
    history="opencode",
    hook_format="opencode",
    interrupt=["escape", "escape"],
    ready=r"^ *╹▀+(.*\n)+.*ctrl\+p commands",
    # The sidebar shares these lines, further to the right.
    draft=r'^ *┃ {2,40}(?!Ask anything(\.\.\.|…) ")\S.*\n( *┃.*\n)+ *╹▀|^ *┃  Shell\b.*\n *╹▀',
    queues=True,
    working=r"(^| ) esc (again to )?interrupt",
    popup=r"^ *┃ /\S+  +\S.*┃",
    blocked=[r"^ *┃ +Allow once +Allow always +Reject", r"^ *┃ +Confirm +Cancel"],
    # Only its colour marks the chosen one, and the arrows wrap round, so no key is sure to mean yes.
    answers=[_answer(r"^ *┃ +(?P<click>Allow once) +Allow always +Reject", CLICK, "escape")],
)

_PI = Harness(
    "pi",
    programs=["pi"],
    packages=["pi-coding-agent/dist/cli.js", "pi-coding-agent/dist/bundle/cli.js"],
    names_by_prefix=False,
    variables=variables.PI,
    model=_MODEL,
    effort=["--thinking", "{effort}"],
    efforts=_UP_TO_MAX,
    resume=["--session", "{conversation}"],
    history="pi",
    hook_format="pi",
    ready=r"^─{8}.*\n[/~].*\n.*[%?]/\d",
    draft=r"^─.*\n\s*[^─\s].*\n((?!─).*\n)*─{8}.*\n[/~].*\n.*[%?]/\d",
    queues=True,
    working=r"^ *\S? *Working\.\.\.|^── [⠀-⣿] \w",
    popup=r"^/\S* *\n─+\n(.*\n)*→ \S",
    dialogs={TRUST: r"^ *Trust project folder\?"},
    answers=[_answer(r"^ *→ Trust *$", "enter", "escape")],
)

_PI_SIGNED = _PI._replace(name="pi-signed", programs=["pi-signed"], packages=["pi-launcher", "Pi"])

_GEMINI = Harness(
    "gemini",
    programs=["gemini"],
    packages=["@google/gemini-cli/bundle/gemini.js", "@google/gemini-cli/dist/index.js"],
    variables=variables.GEMINI,
    unattended=["--yolo"],
    # Not --skip-trust, which older versions refuse.
    unattended_environment={"GEMINI_CLI_TRUST_WORKSPACE": "true"},
    model=_MODEL,
    prompt=["--prompt-interactive", "{prompt}"],
    attended_types_prompt=True,
    resume=_RESUME,
    resume_types_prompt=True,
    history="gemini",
    distrusted=r"^ \S.*  untrusted(  .*)?\s*\Z",
    starting=rf"{_RESTARTING}.*\s*\Z",
    ready=r"^[ │]*[>*] +Type your message",
    draft=_draft("(│ | )[>*!](?= |$)", " +Type your message"),
    queues=True,
    working=r"\(esc to cancel, \d",
    popup=r"^ [>*] /\S*\s*\n[▀─\s]*[\w:-]+  +\S",
    blocked=[r"^[ │●]*1\. (Yes, a|A)llow once"],
    answers=[
        _answer(r"^[ │●]*1\. (Yes, a|A)llow once", "1", "escape"),
        _answer(r"^[ │●]*1\. Trust folder \((.*\n)+[ │●]*3\. Don't trust", "1", "3"),
    ],
    dialogs={
        TRUST: rf"^[ │]*Do you trust (the files in )?this folder\?(?!(.*\n)+{_RESTARTING})",
        "sign-in": r"^[ │]*(How would you like to authenticate|Enter Gemini API Key)",
    },
)

_GROK = Harness(
    "grok",
    programs=["grok"],
    packages=[".grok/bin/grok-*", "@xai-official/grok/bin/grok-native"],
    variables=variables.GROK,
    unattended=["--always-approve"],
    model=_MODEL,
    effort=["--reasoning-effort", "{effort}"],
    efforts=["low", "medium", "high"],
    new_conversation=_SESSION_ID,
    resume=_RESUME,
    history="grok",
    interrupt=["ctrl-c"],
    ready=r"^ *│ ❯(.*\n)+.*Ctrl\+x:shortcuts",
    # The box may also hold a suggestion. The line of keys tells which.
    draft=r"^ *Enter:(?!send now)\w|^ *│ ! ",
    queues=True,
    working=r"Ctrl\+c:cancel",
    popup=r"^ +❯ /\S+  +\S(.*\n)+ *│ ❯ /",
    blocked=[r"^ *┃ +\d \([●○]\) Yes, "],
    # The first choice is the one that allows everything for good.
    answers=[
        _answer(rf"^ *┃ +{n} \(.\) Yes, proceed[ █]*\n *┃ +{n + 1} \(.\) No, reject", f"{n}", f"{n + 1}")
        for n in (1, 2, 3)
    ],
    dialogs={"project picker": r"^\W*Run Grok Build in a project directory\?"},
)

_KIMI = Harness(
    "kimi",
    programs=["kimi", "~/.kimi-code/bin/kimi"],
    packages=["kimi-code", "kimi-code/dist/main.mjs"],  # the first is the title that it gives itself
    variables=variables.KIMI,
    unattended=["--auto"],
    model=_MODEL,
    prompt=[],
    ready=r"^ *│ >( |$)|^ *> *$",
    draft=_draft("( ?│ )?[>!]", r"( *│ *\n ?╰|\s*\Z)"),
    queues=True,
    working=r"^ *([🌑-🌘]( +· | *$)|[⠀-⣿] \w+(…|\.\.\.))",
    popup=r"^ ?│ > /.*\n ?╰.*\n(.*\n)* ?│ +→ \S",
    blocked=[r"^[ ▶]*1\. Approve once *$"],
    dialogs={TRUST: r"^ *Trust this folder\? *$"},
    answers=[
        _answer(r"^[ ▶]*1\. Approve once *\n.*\n[ ▶]*3\. Reject *$", "1", "3"),
        _answer(r"^ *❯ Trust this folder *$", "enter", "escape"),
    ],
)

_CURSOR = Harness(
    "cursor",
    programs=["cursor-agent", "~/.local/bin/cursor-agent"],
    packages=["cursor-agent/versions/*/index.js", "cursor-agent/versions/*/node"],
    arguments=["--workspace", "{worktree}"],
    variables=variables.CURSOR,
    unattended=["--trust", "--yolo"],
    model=_MODEL,
    ready=r"^ *→ (Plan, search, build anything|Add a follow-up)",
    working=r"ctrl\+c to stop",
    dialogs={TRUST: r"^\W*Workspace Trust Required"},
)

_MUSE = Harness(
    "muse",
    programs=["muse"],
    packages=["muse-bin-*"],
    variables=variables.MUSE,
    unattended=["--yolo"],
    model=_MODEL,
    effort=["--reasoning-effort", "{effort}"],
    effort_names={"max": "ultra"},
    # Escape puts the cancelled prompt back in the box.
    interrupt=["escape", "ctrl-u"],
    dialogs={TRUST: r"^\W*Do you trust this workspace\?"},
)

_COPILOT = Harness(
    "copilot",
    programs=["copilot"],
    packages=["@github/copilot/npm-loader.js"],
    variables=variables.COPILOT,
    unattended=["--allow-all"],
    model=_MODEL,
    effort=["--reasoning-effort", "{effort}"],
    efforts=_UP_TO_MAX,
    prompt=["--interactive", "{prompt}"],
    new_conversation=_SESSION_ID,
    resume=_RESUME,
    history="copilot",
    hook_format="copilot",
    hooks={
        "sessionStart": "opened",
        "userPromptSubmitted": "began",
        "notification": "asked",
        "postToolUse": "continued",
        "agentStop": "ended",
        "errorOccurred": "failed",
    },
    interrupt=["escape", "escape"],
    starting=r"^ \S Loading",
    ready=r"^─+\n❯",
    draft=_draft("[❯!]", r"\s*\n─"),
    queues=True,
    working=r"^─+\n \S (.* esc (again to )?interrupt|Working\b|Cancelling)",
    popup=r"^┃ ❯ /\S+  +\S",
    blocked=[r"^│ Do you want to .*\?[\s│]*[❯ ] 1\. Yes", r"^ .*enter accept · ctrl\+d decline.*\n─+\s*\Z"],
    dialogs={TRUST: r"^│ Confirm folder trust +│"},
    answers=[_answer(r"^│ [❯ ] 1\. Yes +│", "1", "escape")],
)

_QWEN = Harness(
    "qwen",
    programs=["qwen"],
    packages=["@qwen-code/qwen-code/cli.js", "@qwen-code/qwen-code/cli-entry.js"],
    variables=variables.QWEN,
    unattended=["--yolo"],
    model=_MODEL,
    prompt=["--prompt-interactive", "{prompt}"],
    new_conversation=_SESSION_ID,
    resume=_RESUME,
    history="qwen",
    hook_format="qwen",
    hooks={**_TURN_HOOKS, "StopFailure": "failed"},
    starting=rf"^ +\S+ +Initializing\.\.\.|{_RESTARTING}.*\s*\Z",
    ready=r"^─.*\n[>*]( |$)",
    draft=_draft("[>*!](?= |$)", " +Type your message"),
    queues=True,
    working=r"^ +\S.*\(\d.* esc to cancel\)",
    background=r" · \d+ shells?\b.*\s*\Z",
    popup=r"^[>*] /.*\n─+\n +> \S",
    blocked=[r"^[ │›]*1\. Yes, allow once"],
    dialogs={TRUST: rf"^[ │]*Do you trust this folder\?(?!(.*\n)+{_RESTARTING})"},
    answers=[_answer(r"^[ │›]*1\. (Yes, allow once|Trust folder \()", "1", "escape")],
)

_AIDER_PROMPT = r"(\w+ ?)?(multi)?>"
_AIDER_QUESTION = r"\(Y\)es/\(N\)o.*\[\w+\]:\s*\Z"
_AIDER = Harness(
    "aider",
    programs=["aider"],
    # Or it would ask, in each new worktree, whether to edit .gitignore.
    arguments=["--no-gitignore"],
    own_files=[".aider.chat.history.md", ".aider.input.history", ".aider.tags.cache.v*/"],
    variables=variables.AIDER,
    unattended=["--yes-always"],
    model=_MODEL,
    effort=["--reasoning-effort", "{effort}"],
    efforts=["low", "medium", "high"],
    prompt=[],
    opens_files=False,
    interrupt=["ctrl-c"],
    ready=rf"^─+\n(.+\n)*{_AIDER_PROMPT}\s*\Z",
    draft=rf"(^─+\n|\A)(.+\n)*{_AIDER_PROMPT} .*\S\s*\Z",
    # It has no sign of a turn but that its prompt is not the last line.
    working=rf"^(?!{_AIDER_PROMPT})(?!.*{_AIDER_QUESTION}).*\S\s*\Z",
    blocked=[_AIDER_QUESTION],
    answers=[{"when": _AIDER_QUESTION, "yes": ["y", "enter"], "no": ["n", "enter"]}],
)

BUILT_IN = (
    *(_CLAUDE, _CODEX, _OPENCODE, _PI, _PI_SIGNED, _GEMINI, _GROK, _KIMI, _CURSOR, _MUSE),
    *(_COPILOT, _QWEN, _AIDER),
)
