"""The harnesses that need no configuration."""

# ruff: noqa: RUF001  (the patterns hold the glyphs that these programs draw)

from controlplane.harnesses.harness import Harness

_MODEL = ("--model", "{model}")
_UP_TO_XHIGH = ("low", "medium", "high", "xhigh")
_UP_TO_MAX = (*_UP_TO_XHIGH, "max")
_ESC_TO_INTERRUPT = r"(^ *|[·•(] ?)esc to interrupt"
_GOOGLE = ("GEMINI_API_KEY", "GOOGLE_API_KEY", "GOOGLE_APPLICATION_CREDENTIALS", "GOOGLE_CLOUD_*")
# For the programs that work with any maker's model.
_ANY_PROVIDER = (
    *(
        f"{maker}_API_KEY"
        for maker in ("CEREBRAS", "DEEPSEEK", "GROQ", "MISTRAL", "OPENROUTER", "XAI", "ZAI")
    ),
    *("ANTHROPIC_*", "AZURE_OPENAI_*", "OPENAI_*", "GOOGLE_GENERATIVE_AI_API_KEY"),
    *_GOOGLE,
    *("AWS_BEARER_TOKEN_BEDROCK", "AWS_PROFILE", "AWS_REGION"),
)

# A dialog is known by a line of its own or by its choices, so that a brief which quotes it is not one.

_CLAUDE = Harness(
    "claude",
    programs=["claude"],
    packages=["@anthropic-ai/claude-code/cli.js", "claude/versions/*"],
    environment={"CLAUDE_CODE_ENABLE_PROMPT_SUGGESTION": "false"},
    # Not all of CLAUDE_CODE_*: a caller that is itself claude has its own session's there.
    variables=[
        "ANTHROPIC_*",
        "CLAUDE_CODE_OAUTH_TOKEN",
        "CLAUDE_CODE_USE_*",
        "CLAUDE_CONFIG_DIR",
        "CLOUD_ML_REGION",
        "AWS_BEARER_TOKEN_BEDROCK",
        "AWS_PROFILE",
        "AWS_REGION",
    ],
    unattended=["--dangerously-skip-permissions"],
    model=_MODEL,
    effort=["--effort", "{effort}"],
    efforts=_UP_TO_MAX,
    new_conversation=["--session-id", "{conversation}"],
    resume=["--resume", "{conversation}"],
    history="claude",
    # With a draft in the box, nothing on the screen tells a turn from none.
    ready=r'^─.*\n❯\s*(Try ".*)?\n─',
    draft=r'^─.*\n❯\s(?!Try "|Press up to edit queued)\S',
    queues=True,
    working=rf"{_ESC_TO_INTERRUPT}|^\S \w+… +\(\d+[smh]",
    popup=r"^ +❯ /\S+.*  \S(.*\n)+─.*\n❯\s/",
    blocked=[r"Do you want to .*\?[\s│]*❯ 1\. Yes", r"(?i)^ *enter to select · .*esc to cancel"],
    answers=[{"when": r"Do you want to .*\?[\s│]*❯ 1\. Yes[ │]*$", "yes": ["1"], "no": ["escape"]}],
    dialogs={
        "folder trust": r"^[ │❯]*(\d\. )?Yes, I trust this \w+[ │]*$|^[ │]*Do you trust the files in",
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
    variables=["OPENAI_*", "AZURE_OPENAI_*", "CODEX_API_KEY", "CODEX_HOME"],
    unattended=["--dangerously-bypass-approvals-and-sandbox"],
    model=_MODEL,
    effort=["-c", 'model_reasoning_effort="{effort}"'],
    efforts=_UP_TO_XHIGH,
    resume=["resume", "{conversation}"],
    history="codex",
    # Its box is there before the trust dialog; the footer comes after it.
    starting=r"^› Ask Codex.*\n[─\s]*\? for shortcuts\s*\Z",
    ready=r"^  (\S.* · [/~]|.*\d% context left)",
    working=_ESC_TO_INTERRUPT,
    popup=r"^› /\S+  +\S(.*\n)+› /\S* *$",
    blocked=[r"^› 1\. Yes, proceed"],
    dialogs={
        "folder trust": r"^[ ›]*1\. Trust and continue *$|^ *Do you trust the contents of this directory\?",
        "sign-in": r"^[ ›>]*1\. Sign in with ChatGPT",
        "update": r"^[ ›]*1\. Update now",
    },
)

_OPENCODE = Harness(
    "opencode",
    programs=["opencode"],
    packages=["opencode-ai/bin/.opencode"],
    variables=[*_ANY_PROVIDER, "OPENCODE_API_KEY", "OPENCODE_CONFIG", "OPENCODE_CONFIG_DIR"],
    unattended_environment={"OPENCODE_CONFIG_CONTENT": '{"permission":{"*":"allow"}}'},
    model=_MODEL,
    prompt=["--prompt", "{prompt}"],
    resume=["--session", "{conversation}"],
    resume_types_prompt=True,
    history="opencode",
    interrupt=["escape", "escape"],
    ready=r"^ *╹▀+(.*\n)+.*ctrl\+p commands",
    working=r"(^| ) esc (again to )?interrupt",
    popup=r"^ *┃ /\S+  +\S.*┃",
    blocked=[r"^ *┃ +Allow once +Allow always +Reject"],
)

_PI = Harness(
    "pi",
    programs=["pi"],
    packages=["pi-coding-agent/dist/cli.js"],
    names_by_prefix=False,
    variables=[*_ANY_PROVIDER, "PI_CODING_AGENT_DIR"],
    model=_MODEL,
    effort=["--thinking", "{effort}"],
    efforts=_UP_TO_XHIGH,
    resume=["--session", "{conversation}"],
    history="pi",
    ready=r"^─{8}.*\n[/~].*\n.*[%?]/\d",
    working=r"^ *\S? *Working\.\.\.",
    popup=r"^/\S* *\n─+\n(.*\n)*→ \S",
    dialogs={"folder trust": r"^ *Trust project folder\?"},
)

_PI_SIGNED = _PI._replace(
    name="pi-signed", programs=["pi-signed"], packages=["pi-launcher", "Pi"], efforts=_UP_TO_MAX
)

_GEMINI = Harness(
    "gemini",
    programs=["gemini"],
    packages=["@google/gemini-cli/bundle/gemini.js", "@google/gemini-cli/dist/index.js"],
    variables=[*_GOOGLE, "GEMINI_CLI_HOME", "GOOGLE_GEMINI_BASE_URL", "GOOGLE_GENAI_*"],
    unattended=["--yolo"],
    # Not --skip-trust, which older versions refuse.
    unattended_environment={"GEMINI_CLI_TRUST_WORKSPACE": "true"},
    model=_MODEL,
    prompt=["--prompt-interactive", "{prompt}"],
    resume=["--resume", "{conversation}"],
    resume_types_prompt=True,
    history="gemini",
    ready=r"^[ │]*[>*] +Type your message",
    working=r"\(esc to cancel, \d",
    popup=r"^ [>*] /\S*\s*\n[▀─\s]*[\w:-]+  +\S",
    blocked=[r"^[ │●]*1\. (Yes, a|A)llow once"],
    dialogs={
        "folder trust": r"^[ │]*Do you trust (the files in )?this folder\?",
        "sign-in": r"^[ │]*(How would you like to authenticate|Enter Gemini API Key)",
    },
)

_GROK = Harness(
    "grok",
    programs=["grok"],
    variables=["XAI_API_KEY", "GROK_API_KEY", "GROK_HOME"],
    unattended=["--always-approve"],
    model=_MODEL,
    effort=["--reasoning-effort", "{effort}"],
    efforts=["low", "medium", "high"],
    interrupt=["ctrl-c"],
    working=r"Ctrl\+c:cancel",
    dialogs={"project picker": r"^\W*Run Grok Build in a project directory\?"},
)

_KIMI = Harness(
    "kimi",
    programs=["kimi", "~/.kimi-code/bin/kimi"],
    variables=["KIMI_API_KEY", "KIMI_BASE_URL", "MOONSHOT_API_KEY"],
    unattended=["--auto"],
    model=_MODEL,
    prompt=[],
    ready=r"Welcome to Kimi Code!|^[ │]*>[ │]*$",
    working=r"^ *[🌑-🌘] +· ",
)

_CURSOR = Harness(
    "cursor",
    programs=["cursor-agent", "~/.local/bin/cursor-agent"],
    packages=["cursor-agent/versions/*/index.js", "cursor-agent/versions/*/node"],
    arguments=["--workspace", "{worktree}"],
    variables=["CURSOR_API_KEY"],
    unattended=["--trust", "--yolo"],
    model=_MODEL,
    ready=r"^ *→ (Plan, search, build anything|Add a follow-up)",
    working=r"ctrl\+c to stop",
    dialogs={"folder trust": r"^\W*Workspace Trust Required"},
)

_MUSE = Harness(
    "muse",
    programs=["muse"],
    packages=["muse-bin-*"],
    variables=["META_API_KEY"],
    unattended=["--yolo"],
    model=_MODEL,
    effort=["--reasoning-effort", "{effort}"],
    effort_names={"max": "ultra"},
    # Escape puts the cancelled prompt back in the box.
    interrupt=["escape", "ctrl-u"],
    dialogs={"folder trust": r"^\W*Do you trust this workspace\?"},
)

_COPILOT = Harness(
    "copilot",
    programs=["copilot"],
    packages=["@github/copilot/npm-loader.js"],
    model=_MODEL,
    prompt=["--interactive", "{prompt}"],
)

_QWEN = Harness(
    "qwen",
    programs=["qwen"],
    model=_MODEL,
    prompt=["--prompt-interactive", "{prompt}"],
)

_AIDER = Harness(
    "aider",
    programs=["aider"],
    model=_MODEL,
)

BUILT_IN = (
    *(_CLAUDE, _CODEX, _OPENCODE, _PI, _PI_SIGNED, _GEMINI, _GROK, _KIMI, _CURSOR, _MUSE),
    *(_COPILOT, _QWEN, _AIDER),
)
