"""The agent programs that their makers put on npm or PyPI: installing them, and pointing each at the mock."""

from __future__ import annotations

import hashlib
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from importlib.metadata import distributions
from pathlib import Path
from typing import NamedTuple

from controlplane.sdk import ControlError

_KEY = "dummy"
_INSTALL_SECONDS = 1800
_ASK_CLAUDE = 'arguments = ["--permission-mode", "default"]'
_ASK_QWEN = 'arguments = ["--approval-mode", "default"]'
_ASK_OPENCODE = """environment.OPENCODE_CONFIG_CONTENT = '{"permission":{"*":"ask"}}'"""


class Site(NamedTuple):
    """Where a program is set up: a fresh HOME, the mock's address, and the folders that it may trust."""

    home: Path
    url: str
    trusted: Sequence[Path]

    def write(self, name: str, content: object) -> None:
        path = self.home / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content))


class Program(NamedTuple):
    name: str
    package: str
    version: str  #: The one that docs/reference/harnesses.md reports on.
    model: str
    #: Writes its settings, and returns the variables that it needs.
    set_up: Callable[[Site], dict[str, str]]
    asks_for_trust: bool = True
    #: Harness settings under which it asks before it runs a command. None if it never does.
    cautious: str | None = ""
    #: How much of a long message to try. Beyond some size a program may move a part of it to a file.
    longest: int | None = None
    has_tools: bool = True
    from_pypi: bool = False
    box_takes_interrupt: bool = False

    def installed_version(self, folder: Path) -> str | None:
        if self.from_pypi:
            found = distributions(name=self.package, path=[str(folder / self.package)])
            return next((each.version for each in found), None)
        manifest = folder / "node_modules" / self.package / "package.json"
        return json.loads(manifest.read_text())["version"] if manifest.is_file() else None


def _claude(site: Site) -> dict[str, str]:
    state = {
        "hasCompletedOnboarding": True,
        "customApiKeyResponses": {"approved": [_KEY]},
        "projects": {str(folder): {"hasTrustDialogAccepted": True} for folder in site.trusted},
    }
    site.write(".claude.json", state)
    site.write(".claude/settings.json", {"skipDangerousModePermissionPrompt": True})
    quiet = ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "DISABLE_AUTOUPDATER", "DISABLE_TELEMETRY")
    return {"ANTHROPIC_API_KEY": _KEY, "ANTHROPIC_BASE_URL": site.url, **dict.fromkeys(quiet, "1")}


def _codex(site: Site) -> dict[str, str]:
    lines = [
        'model_provider = "mock"',
        "check_for_update_on_startup = false",
        "analytics.enabled = false",
        "[model_providers.mock]",
        'name = "mock"',
        f'base_url = "{site.url}/v1"',
        'env_key = "MOCK_KEY"',
        'wire_api = "responses"',
        "request_max_retries = 0",
        "stream_max_retries = 0",
        *(f'[projects."{folder}"]\ntrust_level = "trusted"' for folder in site.trusted),
    ]
    site.write(".codex/config.toml", "\n".join(lines) + "\n")
    return {"MOCK_KEY": _KEY}


def _opencode(site: Site) -> dict[str, str]:
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": f"{site.url}/v1", "apiKey": _KEY},
        "models": {"m": {}},
    }
    settings = {"share": "disabled", "enabled_providers": ["mock"], "provider": {"mock": provider}}
    site.write(".config/opencode/opencode.json", settings)
    quiet = ("AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD")
    # It fetches packages as it starts, and would retry for half a minute.
    return {"npm_config_offline": "true", **{f"OPENCODE_DISABLE_{name}": "1" for name in quiet}}


def _pi(site: Site) -> dict[str, str]:
    provider = {
        "baseUrl": f"{site.url}/v1",
        "api": "openai-completions",
        "apiKey": _KEY,
        "models": [{"id": "m", "reasoning": True}],
    }
    site.write(".pi/agent/models.json", {"providers": {"mock": provider}})
    site.write(".pi/agent/trust.json", dict.fromkeys(map(str, site.trusted), True))
    return {"PI_OFFLINE": "1", "PI_TELEMETRY": "0", "PI_SKIP_VERSION_CHECK": "1"}


def _gemini(site: Site) -> dict[str, str]:
    settings = {
        "security": {"auth": {"selectedType": "gemini-api-key"}},
        "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
        "privacy": {"usageStatisticsEnabled": False},
    }
    site.write(".gemini/settings.json", settings)
    site.write(".gemini/trustedFolders.json", dict.fromkeys(map(str, site.trusted), "TRUST_FOLDER"))
    return {"GEMINI_API_KEY": _KEY, "GOOGLE_GEMINI_BASE_URL": site.url}


def _grok(site: Site) -> dict[str, str]:
    model = f'model = "m"\nbase_url = "{site.url}/v1"\nenv_key = "XAI_API_KEY"\n'
    site.write(".grok/config.toml", f"cli.auto_update = false\n[model.m]\n{model}")
    return {"XAI_API_KEY": _KEY}


def _kimi(site: Site) -> dict[str, str]:
    lines = [
        'default_model = "m"',
        "telemetry = false",
        f'[providers.mock]\ntype = "openai"\nbase_url = "{site.url}/v1"\napi_key = "{_KEY}"',
        '[models.m]\nprovider = "mock"\nmodel = "m"\nmax_context_size = 1000000',
    ]
    site.write(".kimi-code/config.toml", "\n".join(lines) + "\n")
    shutil.rmtree(site.home / ".kimi-code/workspace-trust", ignore_errors=True)
    for folder in site.trusted:
        name = f"wd_{folder.name}_{hashlib.sha256(bytes(folder)).hexdigest()[:12]}"
        site.write(f".kimi-code/workspace-trust/{name}", {"root": str(folder), "trustedAt": 1})
    return {}


def _copilot(site: Site) -> dict[str, str]:
    site.write(".copilot/config.json", {"trustedFolders": list(map(str, site.trusted))})
    return {"COPILOT_PROVIDER_BASE_URL": f"{site.url}/v1", "COPILOT_OFFLINE": "true"}


def _qwen(site: Site) -> dict[str, str]:
    settings = {
        "security": {"auth": {"selectedType": "openai"}, "folderTrust": {"enabled": True}},
        "general": {"enableAutoUpdate": False},
        "memory": {"enableManagedAutoMemory": False},
        "privacy": {"usageStatisticsEnabled": False},
    }
    site.write(".qwen/settings.json", settings)
    site.write(".qwen/trustedFolders.json", dict.fromkeys(map(str, site.trusted), "TRUST_FOLDER"))
    return {"OPENAI_API_KEY": _KEY, "OPENAI_BASE_URL": f"{site.url}/v1"}


def _aider(site: Site) -> dict[str, str]:
    off = ("analytics", "check-update", "show-model-warnings", "show-release-notes")
    site.write(".aider.conf.yml", {**dict.fromkeys(off, False), "openai-api-base": f"{site.url}/v1"})
    return {"OPENAI_API_KEY": _KEY, "LITELLM_LOCAL_MODEL_COST_MAP": "True"}


PROGRAMS = {
    program.name: program
    for program in (
        Program("claude", "@anthropic-ai/claude-code", "2.1.358", "sonnet", _claude, cautious=_ASK_CLAUDE),
        Program("codex", "@openai/codex", "0.177.3", "m", _codex),
        Program("opencode", "opencode-ai", "1.19.5", "mock/m", _opencode, False, _ASK_OPENCODE),
        Program("pi", "@earendil-works/pi-coding-agent", "1.10.0", "mock/m", _pi, cautious=None),
        Program("gemini", "@google/gemini-cli", "0.72.0", "m", _gemini),
        Program(
            "grok",
            "@xai-official/grok",
            "1.0.41",
            "m",
            _grok,
            asks_for_trust=False,
            longest=50_000,
            box_takes_interrupt=True,
        ),
        Program("kimi", "@moonshot-ai/kimi-code", "2.1.0", "m", _kimi),
        Program("copilot", "@github/copilot", "1.0.102", "m", _copilot, longest=10_000),
        Program(
            "qwen", "@qwen-code/qwen-code", "0.24.4", "m", _qwen, cautious=_ASK_QWEN, box_takes_interrupt=True
        ),
        Program(
            "aider", "aider-chat", "0.86.2", "openai/m", _aider, False, None, has_tools=False, from_pypi=True
        ),
    )
}


def install(folder: Path, programs: Sequence[Program], *, latest: bool) -> None:
    """Install those that `folder` lacks at their known version; with `latest`, the newest of each."""
    wanted = [each for each in programs if latest or each.installed_version(folder) != each.version]
    folder.mkdir(parents=True, exist_ok=True)
    from_npm = [f"{p.package}@{'latest' if latest else p.version}" for p in wanted if not p.from_pypi]
    if from_npm:
        _install_with(folder, "npm", "install", f"--prefix={folder}", "--save-exact", "--no-audit", *from_npm)
    for program in (each for each in wanted if each.from_pypi):
        shutil.rmtree(target := folder / program.package, ignore_errors=True)
        release = program.package if latest else f"{program.package}=={program.version}"
        _install_with(
            folder,
            sys.executable,
            "-m",
            "pip",
            "install",
            "--quiet",
            "--no-warn-conflicts",
            f"--target={target}",
            release,
        )


def _install_with(folder: Path, *command: str) -> None:
    # grok's install script would replace the user's own copy.
    variables = {**os.environ, "GROK_HOME": str(folder / "grok-home")}
    try:
        subprocess.run(command, env=variables, stdin=subprocess.DEVNULL, timeout=_INSTALL_SECONDS, check=True)
    except subprocess.SubprocessError as error:
        raise ControlError("install_failed", f"the agents were not installed: {error}") from None
