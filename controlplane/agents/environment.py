"""Which of the caller's variables an agent gets."""

from __future__ import annotations

import contextlib
import fnmatch
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from controlplane.harnesses.harness import Harness
from controlplane.store import files

# No agent reaches its model without these, where they are set.
_NETWORK_VARIABLES = (
    *(
        spelling
        for name in ("all", "http", "https", "no")
        for spelling in (f"{name}_proxy", f"{name.upper()}_PROXY")
    ),
    "NODE_EXTRA_CA_CERTS",
    "REQUESTS_CA_BUNDLE",
    "SSL_CERT_DIR",
    "SSL_CERT_FILE",
)
_IS_ON = r"""["']? *[:=] *["']?(1|true|yes|on)\b"""
# Where a model such as `azure/gpt` begins: an argument, or the value of a key that names a model or provider.
_MODEL = r"""(^|(model|provider)["']? *[:=] *["']?)"""
# How a variable, an argument or a settings file chooses each cloud.
_CLOUD_SIGNS = {
    "bedrock": rf"_USE_(BEDROCK|MANTLE|ANTHROPIC_AWS){_IS_ON}|{_MODEL}(amazon-bedrock|bedrock(_converse)?/)",
    "vertex": rf"_USE_(VERTEX(AI)?|\w+_GOOGLE_CLOUD){_IS_ON}|{_MODEL}(google-vertex|vertex_ai(_beta)?/)",
    "azure": rf"_USE_FOUNDRY{_IS_ON}|{_MODEL}azure(_ai|-cognitive-services)?/",
    "cloudflare": rf"{_MODEL}cloudflare(-workers-ai|-ai-gateway|/)",
    "huggingface": rf"{_MODEL}huggingface\b",
}
# The user's own settings files, by the variable of the harness that reads them, which may also move their
# folder. A repository's are not read: it must not be able to ask for credentials.
_SETTINGS = {
    "CLAUDE_CONFIG_DIR": ("~/.claude", "settings.json"),
    "CODEX_HOME": ("~/.codex", "config.toml"),
    "OPENCODE_CONFIG_DIR": ("~/.config/opencode", "opencode.json*"),
    "PI_CODING_AGENT_DIR": ("~/.pi/agent", "settings.json"),
    "AIDER_*": ("~", ".aider.conf.yml"),
}


def agent_environment(
    harness: Harness, caller: Mapping[str, str], given: Mapping[str, str | None], arguments: Sequence[str]
) -> dict[str, str | None]:
    """Return what a launch adds to its pane's environment. `given` outranks the caller's variables."""
    entries = [entry.partition(" if ") for entry in harness.variables]
    always = [pattern for pattern, _, cloud in entries if not cloud]
    environment = {**_matching(caller, [*_NETWORK_VARIABLES, *always]), **given}

    assignments = [f"{name}={value}" for name, value in environment.items() if value]
    choices = "\n".join([*assignments, *arguments, *_settings_lines(harness, environment, arguments)])
    credentials = [pattern for pattern, _, cloud in entries if cloud and _is_chosen(cloud, choices)]
    environment = {**_matching(caller, credentials), **environment}

    # The pane may still have the socket of an earlier ssh login, which ended with it.
    if "SSH_TTY" in caller and os.path.exists(caller.get("SSH_AUTH_SOCK", "")):
        environment.setdefault("SSH_AUTH_SOCK", caller["SSH_AUTH_SOCK"])
    # In cmux, `claude` is a wrapper that would unset the key, the model and the choice of a cloud.
    if any(name.startswith(("ANTHROPIC_", "CLAUDE_CODE_USE_")) for name in environment):
        environment.setdefault("CMUX_PRESERVE_CLAUDE_AUTH_SELECTION_ENV", "1")
    return environment


def _matching(variables: Mapping[str, str], patterns: Sequence[str]) -> dict[str, str]:
    if not patterns:
        return {}
    wanted = re.compile("|".join(map(fnmatch.translate, patterns)))
    settable = (name for name in variables if name.isascii() and name.isidentifier())
    return {name: variables[name] for name in settable if wanted.match(name)}


def _is_chosen(cloud: str, choices: str) -> bool:
    """Return whether `choices` select this cloud.

    For a cloud that is not known here, any mention of its name counts.
    """
    sign = _CLOUD_SIGNS.get(cloud, re.escape(cloud))
    return bool(re.search(sign, choices, re.IGNORECASE | re.MULTILINE))


def _settings_lines(
    harness: Harness, environment: Mapping[str, str | None], arguments: Sequence[str]
) -> Iterator[str]:
    """The lines of the agent's own settings, less comments. It reports an unreadable file itself."""
    for variable, (usual_folder, name) in _SETTINGS.items():
        if variable in harness.variables:
            for path in Path(os.path.expanduser(environment.get(variable) or usual_folder)).glob(name):
                with contextlib.suppress(OSError, files.BadFile, ValueError, AttributeError, TypeError):
                    text = files.read_text(path, follow_link=True)
                    lines = _in_force(text, arguments) if path.suffix == ".toml" else text.splitlines()
                    yield from (line for line in lines if not line.lstrip().startswith(("#", "//")))


def _in_force(toml: str, arguments: Sequence[str]) -> list[str]:
    """codex's settings as lines, with those of the chosen profile and of no other."""
    import tomllib

    settings = tomllib.loads(toml)
    named = re.findall(r"(?m)^(?:-p|--profile)[=\n](.+)", "\n".join(arguments))
    settings |= settings.get("profiles", {}).get(named[-1] if named else settings.get("profile"), {})
    return [f"{key}={value}" for key, value in settings.items() if isinstance(value, str)]
