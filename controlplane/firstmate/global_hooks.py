"""grok and kimi each have one turn-end hook for the whole account, which does nothing without a token."""

from __future__ import annotations

import os
from pathlib import Path

from controlplane.errors import ControlError, Refusal
from controlplane.firstmate import checkout, hook_sources, wired_files
from controlplane.hookspecs import Call
from controlplane.store import files

_KIMI_INSTALLER = "fm-kimi-turnend-hook.sh"
_OR_ANOTHER = "put that right, or choose another --harness"


def check_grok() -> None:
    tokens = wired_files.token_folder("grok")
    nearest = next(filter(os.path.lexists, (tokens, *tokens.parents)))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        cause = f"grok's global turn-end hook cannot be installed: {nearest} is not a writable folder"
        raise Refusal("wiring_taken", cause, next_step=_OR_ANOTHER)


def check_kimi(call: Call) -> None:
    """Refuse if kimi's hook cannot be installed.

    Only installing it shows that, so it is tried on a copy of kimi's settings.
    """
    import tempfile

    installer = _kimi_installer(call)
    if call.dry_run:
        return
    with tempfile.TemporaryDirectory() as scratch:
        _copy_account(Path(scratch))
        done = checkout.run(call.home, installer, "install", env={"HOME": scratch})
    if done.status:
        cause = done.complaint.replace(scratch, str(Path.home()))
        raise ControlError(
            "script_failed",
            f"kimi's global turn-end hook could not be installed safely: {cause}",
            next_step=_OR_ANOTHER,
        )


def install(call: Call, harness: str) -> None:
    if harness == "kimi":
        checkout.advise(call, "installing kimi's global turn-end hook", _kimi_installer(call), "install")
        return
    tokens = wired_files.token_folder(harness)
    tokens.parent.mkdir(parents=True, exist_ok=True)
    for name, text in hook_sources.grok(tokens).items():
        if not os.path.lexists(tokens.with_name(name)):  # firstmate's own does the same job
            files.write_private(tokens.with_name(name), text)


def _kimi_installer(call: Call) -> Path:
    if (installer := checkout.script(call.home, _KIMI_INSTALLER)) is None:
        raise checkout.missing_script(_KIMI_INSTALLER, "kimi reports its turns through a global hook")
    return installer


def _copy_account(scratch: Path) -> None:
    """Copy what the installer edits. The rest is linked, since a version manager needs it to find python."""
    import shutil

    tokens = wired_files.token_folder("kimi")
    real, copy = tokens.parent, scratch / tokens.parent.name
    for name in checkout.names_in(real.parent):
        if name != real.name:
            (scratch / name).symlink_to(real.parent / name)
    if real.is_symlink() or not real.is_dir():
        return  # the installer takes neither
    copy.mkdir()
    for path in (real / "config.toml", real / "fm-turn-end.sh", tokens):
        if path.is_symlink():
            (copy / path.name).symlink_to("elsewhere")
        elif path.is_dir():
            (copy / path.name).mkdir()
        elif path.is_file():
            shutil.copy(path, copy)
