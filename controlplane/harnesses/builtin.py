"""The harnesses that need no configuration."""

from controlplane.harnesses.harness import Harness

_MODEL = ("--model", "{model}")
_UP_TO_XHIGH = ("low", "medium", "high", "xhigh")
_UP_TO_MAX = (*_UP_TO_XHIGH, "max")

_CLAUDE = Harness(
    "claude",
    programs=["claude"],
    packages=["@anthropic-ai/claude-code/cli.js", "claude/versions/*"],
    environment={"CLAUDE_CODE_ENABLE_PROMPT_SUGGESTION": "false"},
    unattended=["--dangerously-skip-permissions"],
    model=_MODEL,
    effort=["--effort", "{effort}"],
    efforts=_UP_TO_MAX,
    working=r"esc to interrupt",
)

_CODEX = Harness(
    "codex",
    programs=["codex"],
    packages=["@openai/codex/bin/codex.js"],
    daemon_commands=["app-server"],
    standalone_flag="--no-daemon",
    unattended=["--dangerously-bypass-approvals-and-sandbox"],
    model=_MODEL,
    effort=["-c", 'model_reasoning_effort="{effort}"'],
    efforts=_UP_TO_XHIGH,
    working=r"esc to interrupt",
)

_OPENCODE = Harness(
    "opencode",
    programs=["opencode"],
    packages=["opencode-ai/bin/.opencode"],
    unattended_environment={"OPENCODE_CONFIG_CONTENT": '{"permission":{"*":"allow"}}'},
    model=_MODEL,
    prompt=["--prompt", "{prompt}"],
    interrupt=["escape", "escape"],
    working=r"esc (again to )?interrupt",
)

_PI = Harness(
    "pi",
    programs=["pi"],
    packages=["pi-coding-agent/dist/cli.js"],
    names_by_prefix=False,
    model=_MODEL,
    effort=["--thinking", "{effort}"],
    efforts=_UP_TO_MAX,
    working=r"Working\.\.\.",
)

_PI_SIGNED = _PI._replace(name="pi-signed", programs=["pi-signed"], packages=["pi-launcher", "Pi"])

_GEMINI = Harness(
    "gemini",
    programs=["gemini"],
    packages=["@google/gemini-cli/bundle/gemini.js", "@google/gemini-cli/dist/index.js"],
    unattended=["--yolo"],
    model=_MODEL,
    prompt=["--prompt-interactive", "{prompt}"],
    working=r"esc to cancel",
)

_GROK = Harness(
    "grok",
    programs=["grok"],
    unattended=["--always-approve"],
    model=_MODEL,
    effort=["--reasoning-effort", "{effort}"],
    efforts=["low", "medium", "high"],
    interrupt=["ctrl-c"],
    working=r"Ctrl\+c:cancel",
    dialogs={"project picker": r"Run Grok Build in a project directory\?"},
)

_KIMI = Harness(
    "kimi",
    programs=["kimi", "~/.kimi-code/bin/kimi"],
    unattended=["--auto"],
    model=_MODEL,
    prompt=[],
    ready=r"Welcome to Kimi Code!|^ *│ > +│ *$",
    working=r"^ *[🌑-🌘] +· ",
)

_CURSOR = Harness(
    "cursor",
    programs=["cursor-agent", "~/.local/bin/cursor-agent"],
    packages=["cursor-agent/versions/*/index.js", "cursor-agent/versions/*/node"],
    arguments=["--workspace", "{worktree}"],
    unattended=["--trust", "--yolo"],
    model=_MODEL,
    ready=r"^ *→ (Plan, search, build anything|Add a follow-up)",
    working=r"ctrl\+c to stop",
    dialogs={"folder trust": r"Workspace Trust Required"},
)

_MUSE = Harness(
    "muse",
    programs=["muse"],
    packages=["muse-bin-*"],
    unattended=["--yolo"],
    model=_MODEL,
    effort=["--reasoning-effort", "{effort}"],
    effort_names={"max": "ultra"},
    # Escape puts the cancelled prompt back in the box.
    interrupt=["escape", "ctrl-u"],
    dialogs={"folder trust": r"Do you trust this workspace\?"},
)

BUILT_IN = (_CLAUDE, _CODEX, _OPENCODE, _PI, _PI_SIGNED, _GEMINI, _GROK, _KIMI, _CURSOR, _MUSE)
