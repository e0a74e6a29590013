"""An agent gets what it needs to reach its model, and a cloud's credentials only if it uses that cloud."""

import pytest

from controlplane.agents.environment import agent_environment
from controlplane.harnesses.builtin import BUILT_IN

HARNESSES = {harness.name: harness for harness in BUILT_IN}
AWS, AZURE, GOOGLE = "AWS_SECRET_ACCESS_KEY", "AZURE_CLIENT_SECRET", "CLOUDSDK_CONFIG"
SECRETS = dict.fromkeys([AWS, AZURE, GOOGLE, "CLOUDFLARE_API_TOKEN", "HF_TOKEN", "STRIPE_API_KEY"], "dummy")


@pytest.fixture(autouse=True)
def empty_home(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))


def secrets_of(harness, caller=(), given=(), arguments=()):
    passed = agent_environment(HARNESSES[harness], {**SECRETS, **dict(caller)}, dict(given), arguments)
    return passed.keys() & SECRETS.keys()


@pytest.mark.parametrize(
    ("harness", "choice", "expected"),
    [
        ("claude", {"caller": {"CLAUDE_CODE_USE_BEDROCK": "1"}}, {AWS}),
        ("claude", {"given": {"CLAUDE_CODE_USE_VERTEX": "true"}}, {GOOGLE}),
        ("claude", {"caller": {"CLAUDE_CODE_USE_FOUNDRY": "1"}}, {AZURE}),
        ("claude", {"caller": {"CLAUDE_CODE_USE_BEDROCK": "0"}}, set()),
        (
            "claude",
            {"caller": {"CLAUDE_CODE_USE_BEDROCK": "1"}, "given": {"CLAUDE_CODE_USE_BEDROCK": ""}},
            set(),
        ),
        ("codex", {"caller": {"CLAUDE_CODE_USE_BEDROCK": "1"}}, set()),
        ("codex", {"arguments": ["-c", "model_provider=amazon-bedrock"]}, {AWS}),
        ("opencode", {"arguments": ["--model", "azure/gpt"]}, {AZURE}),
        ("opencode", {"arguments": ["--model", "openai/gpt"]}, set()),
        ("pi", {"arguments": ["--provider", "huggingface"]}, {"HF_TOKEN"}),
        ("aider", {"caller": {"AIDER_MODEL": "bedrock/claude"}}, {AWS}),
    ],
)
def test_a_clouds_credentials_follow_the_choice_of_that_cloud(harness, choice, expected):
    assert secrets_of(harness, **choice) == expected


def test_no_agent_gets_credentials_unasked():
    assert not [name for name in HARNESSES if secrets_of(name)]


@pytest.mark.parametrize(
    ("harness", "file", "text", "expected"),
    [
        ("claude", ".claude/settings.json", '{"env": {"CLAUDE_CODE_USE_BEDROCK": "1"}}', {AWS}),
        ("claude", ".claude/settings.json", '{"allow": ["Bash(aws bedrock:*)", "npx @azure/mcp"]}', set()),
        ("claude", ".claude/settings.json", '{"allow": ["Read(azure/**)", "Edit(bedrock/**)"]}', set()),
        ("codex", ".codex/config.toml", 'model_provider = "amazon-bedrock"', {AWS}),
        ("codex", ".codex/config.toml", '# model_provider = "amazon-bedrock"', set()),
        ("opencode", ".config/opencode/opencode.jsonc", '{"model": "google-vertex/gemini"}', {GOOGLE}),
        ("codex", ".codex/config.toml", '[profiles.work]\nmodel_provider = "amazon-bedrock"', set()),
        (
            "codex",
            ".codex/config.toml",
            'profile = "a"\n[profiles.a]\nmodel_provider = "amazon-bedrock"',
            {AWS},
        ),
        ("opencode", ".config/opencode/opencode.json", '{"disabled_providers": ["amazon-bedrock"]}', set()),
        ("pi", ".pi/agent/settings.json", '{"defaultProvider": "amazon-bedrock"}', {AWS}),
        ("aider", ".aider.conf.yml", "model: azure/gpt", {AZURE}),
    ],
)
def test_the_agents_own_settings_choose_a_cloud_too(tmp_path, harness, file, text, expected):
    (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / file).write_text(text)
    assert secrets_of(harness) == expected


@pytest.mark.parametrize(
    ("harness", "name"),
    [
        ("claude", "CLAUDE_CODE_SKIP_BEDROCK_AUTH"),
        ("claude", "CLAUDE_CODE_CLIENT_CERT"),
        ("codex", "CODEX_CA_CERTIFICATE"),
        ("opencode", "AZURE_API_KEY"),
        ("pi", "FIREWORKS_API_KEY"),
        ("gemini", "GOOGLE_VERTEX_BASE_URL"),
        ("kimi", "KIMI_MODEL_API_KEY"),
        ("qwen", "BAILIAN_CODING_PLAN_API_KEY"),
        ("grok", "GROK_DEPLOYMENT_KEY"),
        ("aider", "OLLAMA_API_BASE"),
    ],
)
def test_a_login_or_an_endpoint_is_passed_on(harness, name):
    assert agent_environment(HARNESSES[harness], {name: "x"}, {}, [])[name] == "x"


def test_cmuxs_wrapper_is_told_to_keep_a_key_that_is_passed():
    keep = "CMUX_PRESERVE_CLAUDE_AUTH_SELECTION_ENV"
    assert agent_environment(HARNESSES["claude"], {"ANTHROPIC_API_KEY": "dummy"}, {}, [])[keep] == "1"
    assert keep not in agent_environment(HARNESSES["claude"], {}, {}, [])


def test_each_launch_from_an_ssh_login_gets_that_logins_agent(tmp_path):
    def socket_given(**caller):
        return agent_environment(HARNESSES["claude"], caller, {}, []).get("SSH_AUTH_SOCK")

    assert socket_given(SSH_TTY="/dev/pts/1", SSH_AUTH_SOCK=str(tmp_path)) == str(tmp_path)
    assert socket_given(SSH_TTY="/dev/pts/1", SSH_AUTH_SOCK=str(tmp_path / "ended")) is None
    assert socket_given(SSH_AUTH_SOCK=str(tmp_path)) is None
