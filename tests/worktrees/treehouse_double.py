"""A double of treehouse 2.3 for machines without it: `get --lease` and `return --force`, and no killing."""

import json
import os
import subprocess
import sys
from pathlib import Path

POOL = Path.home() / ".treehouse" / f"{Path.cwd().name}-000000"
STATE = POOL / "treehouse-state.json"


def git(*arguments):
    subprocess.run(["git", *arguments], check=True, stdout=sys.stderr)


def get(slots, options):
    slot = next((each for each in slots if not each.get("leased")), None)
    if slot is None:
        name = str(len(slots) + 1)
        slots.append(slot := {"name": name, "path": str(POOL / name / Path.cwd().name)})
        git("worktree", "add", "--detach", slot["path"], "main")
    slot.update(leased=True, lease_id=os.urandom(16).hex(), lease_holder=options["--lease-holder"])
    print(slot["path"])


def give_back(slots, options):
    path = sys.argv[-1]
    slot = next((each for each in slots if each["path"] == path), None)
    if slot is None:
        sys.exit(f"worktree {path} is not managed by treehouse")
    if options.get("--if-lease-id", slot.get("lease_id")) != slot.get("lease_id"):
        sys.exit("failed to return worktree: the lease has changed")
    git("-C", path, "checkout", "--force", "--detach", "main")
    git("-C", path, "clean", "-fd")
    for key in ("leased", "lease_id", "lease_holder"):
        slot.pop(key, None)


if __name__ == "__main__":
    known = json.loads(STATE.read_text())["worktrees"] if STATE.exists() else []
    {"get": get, "return": give_back}[sys.argv[1]](known, dict(word.partition("=")[::2] for word in sys.argv))
    STATE.write_text(json.dumps({"worktrees": known}))
