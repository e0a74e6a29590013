"""The five agent programs that npm has: installing them, and pointing each at the mock."""

from __future__ import annotations

import json
import shutil
import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from controlplane.sdk import ControlError

_KEY = "dummy"
_INSTALL_SECONDS = 1800
_ASK_CLAUDE = 'arguments = ["--permission-mode", "default"]'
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
    version: str  #: The one that docs/harnesses.md reports on.
    model: str
    #: Writes its settings, and returns the variables that it needs.
    set_up: Callable[[Site], dict[str, str]]
    asks_for_trust: bool = True
    #: Harness settings under which it asks before it runs a command. None if it never does.
    cautious: str | None = ""

    def installed_version(self, folder: Path) -> str | None:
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


PROGRAMS = {
    program.name: program
    for program in (
        Program("claude", "@anthropic-ai/claude-code", "2.1.358", "sonnet", _claude, cautious=_ASK_CLAUDE),
        Program("codex", "@openai/codex", "0.177.3", "m", _codex),
        Program(
            "opencode",
            "opencode-ai",
            "1.19.5",
            "mock/m",
            _opencode,
            asks_for_trust=False,
            cautious=_ASK_OPENCODE,
        ),
        Program(
            "pi",
            "@mariozechner/pi-coding-agent",
            "0.73.1",
            "mock/m",
            _pi,
            asks_for_trust=False,
            cautious=None,
        ),
        Program("gemini", "@google/gemini-cli", "0.72.0", "m", _gemini),
    )
}


def install(folder: Path, programs: Sequence[Program], *, latest: bool) -> None:
    """Install those that `folder` lacks at their known version; with `latest`, the newest of each."""
    wanted = [
        f"{program.package}@{'latest' if latest else program.version}"
        for program in programs
        if latest or program.installed_version(folder) != program.version
    ]
    if not wanted:
        return
    if (npm := shutil.which("npm")) is None:
        raise ControlError("program_missing", "npm is not installed")
    folder.mkdir(parents=True, exist_ok=True)
    command = [npm, "install", "--prefix", str(folder), "--save-exact", "--no-audit", "--no-fund", *wanted]
    try:
        subprocess.run(command, stdin=subprocess.DEVNULL, timeout=_INSTALL_SECONDS, check=True)
    except subprocess.SubprocessError as error:
        raise ControlError("install_failed", f"npm did not install into {folder}: {error}") from None
