"""A double of GitHub for the real `gh` and git, backed by real bare repositories.

gh sends its requests to a Unix socket in the sandbox, with a dummy token, and has no network where the
system grants a namespace. git's ssh is a script that serves the repositories. The answers are ours: they
hold the fields that the product asks gh for, and whatever else is asked is an error.
"""

from __future__ import annotations

import contextlib
import functools
import json
import re
import shutil
import socketserver
import subprocess
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any, Self

from controlplane.testing import Sandbox

HOST = "github.localhost"  # gh treats it as it does github.com
_TOKEN = "dummy"
Json = dict[str, Any]


class Rejected(Exception):
    """An error reply."""


@dataclass
class Repository:
    name: str  #: With its owner.
    path: Path
    parent: Repository | None = None
    archived: bool = False
    numbered: list[Pull | Issue] = field(default_factory=list)

    @property
    def url(self) -> str:
        """The address that git fetches from and pushes to."""
        return f"git@{HOST}:{self.name}.git"

    @property
    def owner(self) -> str:
        return self.name.partition("/")[0]

    @property
    def pulls(self) -> list[Pull]:
        return [each for each in self.numbered if isinstance(each, Pull)]

    def next_url(self, kind: str) -> str:
        return f"http://{HOST}/{self.name}/{kind}/{len(self.numbered) + 1}"


@dataclass
class Issue:
    url: str
    title: str
    body: str


@dataclass
class Pull:
    url: str
    title: str
    body: str
    target: Repository
    base: str
    source: Repository
    branch: str
    head: str = ""
    state: str = "OPEN"

    @property
    def number(self) -> int:
        return int(self.url.rpartition("/")[2])


class GitHub:
    """Inside the `with` block, the sandbox's `gh` and git reach this double and nothing else."""

    def __init__(self, sandbox: Sandbox, gh: str) -> None:
        self.sandbox = sandbox
        self.folder = sandbox.root / "github"
        self.folder.mkdir()
        self.repositories: dict[str, Repository] = {}
        self._server = _Server(self.folder / "api", self)
        self._connect(gh)

    def __enter__(self) -> Self:
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()

    def _connect(self, gh: str) -> None:
        user = Path(self.sandbox.env["HOME"])
        settings = user / ".config/gh/config.yml"
        settings.parent.mkdir(parents=True)
        settings.write_text(f'version: "1"\nhttp_unix_socket: {self.folder}/api\ntelemetry: disabled\n')
        self.sandbox.env |= {"GH_HOST": HOST, "GH_TOKEN": _TOKEN}
        self.sandbox.install_program("gh", f'#!/bin/sh\nexec {_without_network()} "{gh}" "$@"\n')
        ssh = self.sandbox.install_program(
            "github-ssh",
            f'#!/bin/sh\nunset GIT_CONFIG_PARAMETERS\ncd {self.folder} && eval "git ${{2#git-}}"\n',
        )
        with (user / ".gitconfig").open("a") as file:
            file.write(f"[core]\nsshCommand = {ssh}\n[ssh]\nvariant = simple\n")

    def create(self, name: str, source: Path, parent: Repository | None = None) -> Repository:
        """A repository `owner/name` with the branches of `source`."""
        made = self.repositories[name] = Repository(name, self.folder / f"{name}.git", parent)
        self._git(self.folder, "clone", "-q", "--bare", "--template=", str(source), str(made.path))
        return made

    def host(self, checkout: Path, name: str = "acme/app") -> Repository:
        """A repository made from a checkout, which becomes as a clone of it."""
        made = self.create(name, checkout)
        self._git(checkout, "remote", "add", "--fetch", "origin", made.url)
        self._git(checkout, "remote", "set-head", "origin", "main")
        return made

    def fork(self, parent: Repository, name: str) -> Repository:
        return self.create(name, parent.path, parent)

    def rename(self, repository: Repository, name: str) -> None:
        """The old name goes on working, as it does on GitHub. git knows only that one."""
        self.repositories[name], repository.name = repository, name

    def open_issue(self, repository: Repository, title: str, body: str) -> Issue:
        repository.numbered.append(issue := Issue(repository.next_url("issues"), title, body))
        return issue

    def open_pull(
        self,
        target: Repository,
        branch: str,
        source: Repository | None = None,
        base: str = "main",
        title: str = "Work",
        body: str = "",
    ) -> Pull:
        source = source or target
        if not (self._tip(target, base) and self._tip(source, branch) and title):
            raise Rejected("Head sha, base sha and title can't be blank")
        for other in target.pulls:
            if other.source is source and (other.state, other.base, other.branch) == ("OPEN", base, branch):
                raise Rejected(f"A pull request already exists for {source.owner}:{branch}.")
        pull = Pull(target.next_url("pull"), title, body, target, base, source, branch)
        target.numbered.append(pull)
        self._follow(pull)
        return pull

    def close(self, pull: Pull, state: str = "MERGED") -> None:
        """End a pull request and delete its branch. The base is left alone, so only gh can tell."""
        self._follow(pull)
        pull.state = state
        self._git(pull.source.path, "update-ref", "-d", f"refs/heads/{pull.branch}")

    @contextlib.contextmanager
    def hung(self) -> Iterator[None]:
        """Inside the block the API answers nothing."""
        with self._server.answering:
            yield

    def _follow(self, pull: Pull) -> None:
        """Bring an open pull request's head up to its branch."""
        if pull.state == "OPEN" and (tip := self._tip(pull.source, pull.branch)) not in ("", pull.head):
            refspec = f"+refs/heads/{pull.branch}:refs/pull/{pull.number}/head"
            self._git(pull.target.path, "fetch", "-q", "--no-tags", str(pull.source.path), refspec)
            pull.head = tip

    def _tip(self, repository: Repository, branch: str) -> str:
        return self._git(repository.path, "for-each-ref", "--format=%(objectname)", f"refs/heads/{branch}")

    def _git(self, directory: Path, *arguments: str) -> str:
        argv = ["git", "-c", "safe.bareRepository=all", *arguments]
        return subprocess.check_output(argv, cwd=directory, env=self.sandbox.env, text=True).strip()

    def answer(self, query: str, given: Json) -> Json:
        """The data for one of gh's GraphQL requests, which are told apart by their names."""
        operation = re.findall(r"(?:query|mutation) (\w+)", query)[0]
        if operation == "PullRequestCreate":
            return {"createPullRequest": {"pullRequest": self._create(given["input"])}}
        repository = self._named(f"{given.get('owner')}/{given.get('repo') or given.get('name')}")
        found: Json
        match operation:
            case "RepositoryInfo":
                found = _describe(repository)
            case "PullRequestByNumber":
                found = {"pullRequest": self._numbered(repository, given["pr_number"], Pull)}
            case "IssueByNumber":
                found = {
                    "hasIssuesEnabled": True,
                    "issue": self._numbered(repository, given["number"], object),
                }
            case "PullRequestList" | "PullRequestForBranch":
                found = {"pullRequests": self._list(repository, given)}
            case _:
                raise Rejected(f"the double has no {operation}")
        return {"repository": found}

    def _named(self, name: str) -> Repository:
        for known, repository in self.repositories.items():
            if known.lower() == name.lower():
                return repository
        raise Rejected(f"Could not resolve to a Repository with the name '{name}'.")

    def _numbered(self, repository: Repository, number: int, kind: type) -> Json:
        if not 0 < number <= len(repository.numbered) or not isinstance(
            repository.numbered[number - 1], kind
        ):
            raise Rejected(f"Could not resolve to an issue or pull request with the number of {number}.")
        return self._node(repository.numbered[number - 1])

    def _list(self, repository: Repository, given: Json) -> Json:
        branch = given.get("headBranch") or given["headRefName"]
        states = given.get("state") or given["states"]
        nodes = [
            self._node(pull)
            for pull in reversed(repository.pulls)
            if pull.branch == branch and pull.state in states and given.get("baseBranch") in (None, pull.base)
        ]
        return {"nodes": nodes, "totalCount": len(nodes), "pageInfo": {"hasNextPage": False}}

    def _create(self, given: Json) -> Json:
        target = source = self._named(given["repositoryId"])
        owner, _, branch = given["headRefName"].rpartition(":")
        if owner and owner.lower() != target.owner.lower():
            forks = [each for each in self.repositories.values() if each.parent is target]
            source = next((fork for fork in forks if fork.owner.lower() == owner.lower()), target)
        pull = self.open_pull(target, branch, source, given["baseRefName"], given["title"], given["body"])
        return {"id": pull.url, "url": pull.url}

    def _node(self, item: Pull | Issue) -> Json:
        node: Json = {"id": item.url, "url": item.url, "title": item.title, "body": item.body}
        if isinstance(item, Issue):
            return node | {"__typename": "Issue"}
        self._follow(item)
        return node | {
            "__typename": "PullRequest",
            "number": item.number,
            "state": item.state,
            "baseRefName": item.base,
            "headRefName": item.branch,
            "headRefOid": item.head,
            "headRepository": {"name": item.source.name.partition("/")[2]},
            "headRepositoryOwner": {"login": item.source.owner},
            "isCrossRepository": item.source is not item.target,
        }


def _describe(repository: Repository) -> Json:
    return {
        "id": repository.name,
        "name": repository.name.partition("/")[2],
        "owner": {"login": repository.owner},
        "url": f"http://{HOST}/{repository.name}",
        "parent": repository.parent and _describe(repository.parent),
        "defaultBranchRef": {"name": "main"},
        "isArchived": repository.archived,
        "hasIssuesEnabled": repository.parent is None,
        "viewerPermission": "WRITE",
    }


@functools.cache
def _without_network() -> str:
    """The words that give a command an empty network, if this system has any."""
    if unshare := shutil.which("unshare"):
        for options in (["--net"], ["--user", "--map-current-user", "--net"]):
            if not subprocess.run([unshare, *options, "true"], capture_output=True).returncode:
                return " ".join([unshare, *options])
    return ""


class _Server(socketserver.UnixStreamServer):
    def __init__(self, path: Path, github: GitHub) -> None:
        super().__init__(str(path), _Handler)
        self.github = github
        self.answering = threading.Lock()


class _Handler(BaseHTTPRequestHandler):
    server: _Server

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.headers["Authorization"] != f"token {_TOKEN}":
            self.send_error(401)
            return
        reply: Json
        try:
            with self.server.answering:
                reply = {"data": self.server.github.answer(request["query"], request.get("variables", {}))}
        except Rejected as error:
            reply = {"errors": [{"message": str(error)}]}
        with contextlib.suppress(BrokenPipeError):  # gh was given up on
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(reply).encode())

    def log_message(self, format: str, *args: Any) -> None:
        """Keep requests out of the test's output."""
