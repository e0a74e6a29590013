"""`fm-fleet init` proposes from a project's own files, and changes nothing that is set."""

import codecs
import json
import shutil
import tomllib

import pytest

from controlplane.worktrees.toolchains import propose

TESTED = json.dumps({"scripts": {"test": "vitest", "lint": "eslint --fix ."}})
PYTEST_EXTRA = "[project.optional-dependencies]\ntest = ['pytest']"
HUSKY = {"devDependencies": {"husky": "^9.1.0"}}


def write(sandbox, files):
    for name, text in files.items():
        (sandbox.project / name).parent.mkdir(parents=True, exist_ok=True)
        (sandbox.project / name).write_text(text)
    sandbox.git(sandbox.project, "add", "-A")


def init(sandbox, *options):
    return sandbox.run("fm-fleet", "init", "--json", *options, cwd=sandbox.project).json


def test_a_project_goes_from_init_to_a_landing_and_a_clean_teardown(sandbox, tmux):
    if not shutil.which("npm"):
        pytest.skip("npm is not installed")
    scripts = {"test": "test -e .env && mkdir -p node_modules/.cache && touch node_modules/.cache/run"}
    write(sandbox, {"package.json": json.dumps({"scripts": scripts}), ".gitignore": ".env\n", ".env": "A=1"})
    sandbox.git(sandbox.project, "commit", "-qm", "Add a package")
    done = init(sandbox, "--yes")
    assert (done["result"], done["harness"]) == ("initialised", "claude")
    assert init(sandbox)["result"] == "unchanged"

    offline = {"npm_config_offline": "true", "npm_config_update_notifier": "false"}
    sandbox.ok("fm-spawn", "t", cwd=sandbox.project, env=offline)
    (sandbox.worktree("t") / "work").write_text("done\n")
    sandbox.ok("fm-control", "t", "land", "--commit", "--message=Work", env=offline)
    assert (sandbox.worktree("t") / "node_modules/.cache/run").exists()
    assert sandbox.git(sandbox.project, "ls-files").split() == [
        ".gitignore",
        "README",
        "package.json",
        "work",
    ]
    sandbox.ok("fm-teardown", "t")


@pytest.mark.parametrize(
    ("files", "setup", "check"),
    [
        ({"package.json": TESTED, "package-lock.json": ""}, "npm ci", "CI=true npm run test"),
        (
            {"package.json": TESTED, "pnpm-lock.yaml": ""},
            "pnpm install --frozen-lockfile",
            "CI=true pnpm run test",
        ),
        ({"package.json": "{}", "yarn.lock": "", ".yarnrc.yml": ""}, "yarn install --immutable", None),
        ({"package.json": "\ufeff{}\r\n", "bun.lock": ""}, "bun install --frozen-lockfile", None),
        ({"package.json": json.dumps(HUSKY), "package-lock.json": ""}, "npm ci && npx --no husky", None),
        ({"package.json": json.dumps({**HUSKY, "scripts": {"prepare": "husky"}})}, "npm install", None),
        (
            {"pyproject.toml": PYTEST_EXTRA, "uv.lock": ""},
            "uv sync --locked --extra test",
            "uv run --locked --extra test pytest",
        ),
        (
            {"pyproject.toml": "[tool.poetry.dev-dependencies]\npytest = '*'"},
            "poetry install",
            "poetry run pytest",
        ),
        (
            {"pyproject.toml": PYTEST_EXTRA},
            "python3 -m venv .venv && .venv/bin/pip install -e '.[test]'",
            ".venv/bin/python -m pytest",
        ),
        ({"pyproject.toml": "[tool.ruff]"}, None, None),
        (
            {"Cargo.toml": "[workspace]", "Cargo.lock": ""},
            "cargo fetch --locked",
            "cargo test --workspace --locked",
        ),
        ({"go.mod": ""}, "go mod download", "go test ./..."),
        ({"Gemfile": "", ".rspec": ""}, "bundle install", "bundle exec rspec"),
        (
            {"go.mod": "", "Makefile": "check := 1\ninstall:\nlint test: all\n"},
            "go mod download",
            "make test",
        ),
    ],
)
def test_each_toolchain_is_read_from_its_files(sandbox, files, setup, check):
    write(sandbox, files)
    settings = propose(sandbox.project).settings
    assert (settings.get("setup"), settings.get("check")) == (setup, check)


def test_only_ignored_local_settings_are_copied_and_only_unignored_output_is_excluded(sandbox):
    names = (".env", ".env.production", "web/.env.local", "web/app.js", "target/.env", "Cargo.toml")
    names += (".env.prd", "deploy/production/.env", "deploy/production/main.tf")
    write(
        sandbox,
        {".gitignore": ".env*\n!.env.example\ntarget\n", ".env.example": "", **dict.fromkeys(names, "")},
    )
    proposal = propose(sandbox.project)
    assert (proposal.settings["copy"], proposal.unignored) == ([".env", "web/.env.local"], ["/Cargo.lock"])


def test_nothing_is_written_without_a_yes(sandbox):
    write(sandbox, {"go.mod": ""})
    steps, error = init(sandbox, "--dry-run")["steps"], init(sandbox)["error"]
    assert "accept check: go test ./..." in steps
    assert (error["code"], error["details"]) == ("confirmation_needed", steps)
    assert not any(path.exists() for path in (sandbox.project / ".fm.toml", sandbox.home / "config"))
    assert sandbox.stored() == {}


def test_what_is_set_stays_byte_for_byte(sandbox):
    write(sandbox, {"go.mod": ""})
    own, config = sandbox.project / ".fm.toml", sandbox.home / "config/controlplane.toml"
    own.write_bytes(mine := codecs.BOM_UTF8 + b"# mine\r\ncheck = 'true'")
    config.parent.mkdir()
    config.symlink_to(dotfile := sandbox.root / "dotfile")
    dotfile.write_text("[projects.other]\nbase = 'x'\n")

    assert init(sandbox, "--yes", "--harness=codex")["commands"] == ["setup: go mod download", "check: true"]
    assert own.read_bytes() == mine + b'\r\nsetup = "go mod download"\r\n'
    assert tomllib.loads(dotfile.read_text()) == {"harness": "codex", "projects": {"other": {"base": "x"}}}
    assert init(sandbox)["result"] == "unchanged"
    assert init(sandbox, "--yes", "--harness=claude")["error"]["code"] == "already_set"


def test_a_manifest_that_cannot_be_read_is_named(sandbox):
    write(sandbox, {"package.json": "{"})
    assert f"{sandbox.project}/package.json" in init(sandbox, "--yes")["error"]["message"]
