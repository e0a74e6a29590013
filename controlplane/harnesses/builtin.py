"""The harnesses that need no configuration."""

from controlplane.harnesses.harness import Harness

BUILT_IN = (
    Harness(
        "claude",
        programs=["claude"],
        packages=["@anthropic-ai/claude-code/cli.js", "claude/versions/*"],
        environment={"CLAUDE_CODE_ENABLE_PROMPT_SUGGESTION": "false"},
        unattended=["--dangerously-skip-permissions"],
        model=["--model", "{model}"],
        effort=["--effort", "{effort}"],
        efforts=["low", "medium", "high", "xhigh", "max"],
    ),
    Harness(
        "codex",
        programs=["codex"],
        packages=["@openai/codex/bin/codex.js"],
        daemon_commands=["app-server"],
        standalone_flag="--no-daemon",
        unattended=["--dangerously-bypass-approvals-and-sandbox"],
        model=["--model", "{model}"],
        effort=["-c", 'model_reasoning_effort="{effort}"'],
        efforts=["low", "medium", "high", "xhigh"],
    ),
)
