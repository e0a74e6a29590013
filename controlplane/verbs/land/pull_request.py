"""`land --pr`: pushing the task's branch, and opening its pull request."""

from __future__ import annotations

from pathlib import Path

from controlplane.effects import Effect
from controlplane.endpoints.transaction import Transaction
from controlplane.errors import ControlError, Refusal
from controlplane.worktrees import base, commits, forge, remotes
from controlplane.worktrees.branches import HEADS
from controlplane.worktrees.git import Git, failure, sole_writer

_COMMITS_SHOWN = 5


class PullRequest:
    """Making one refuses whatever can be refused before the push, and changes nothing."""

    def __init__(self, txn: Transaction, root: Path, branch: str | None, into: str) -> None:
        git = Git(root)
        if not (branch and git.remotes):
            raise ControlError(
                "no_remote",
                "a pull request needs a remote, and a task that is on a branch",
                next_step="land without --pr",
            )
        if not (destination := remotes.destination(git, branch, into)):
            step = "name one with git config remote.pushDefault REMOTE"
            raise ControlError("no_remote", f"git has no remote to push {branch} to", next_step=step)
        self._txn, self._git, self._branch, self._into = txn, git, branch, into
        self._destination = destination
        self._target = forge.repository(root)
        #: The remote whose copy of the base the pull request is for.
        self.base_remote = forge.remote_for(git, self._target.address)
        self._push_url, self._source = self._find_source()
        self._require_possible()
        if tip := git.commit(HEADS + branch):
            self._replaced_by(tip)

    def describe(self) -> str:
        return (
            f"push {self._branch} to {self._destination.remote}, and open a pull request"
            f" for {self._into} in {self._target.address} unless one is open"
        )

    def open(self, tip: str, message: str | None) -> str:
        """Push `tip`, record the pull request in the task, and return its URL."""
        task, root = self._txn, self._git.directory
        ends = (self._target.address, self._into, self._source.address, self._destination.branch)
        self._push(tip)
        if existing := forge.open_pull_request(root, *ends):
            url = existing.url
        else:
            url = forge.create_pull_request(root, *ends, (message or "").strip() or self._summary(tip))
            task.changed(Effect.PULL_REQUEST_OPENED, url)
        if (earlier := task.record.get("pr", url)) != url:
            task.warn(f"the task's pull request is now {url}; {earlier} was left as it is")
        task.rewrite({"pr": url})
        return url

    def _find_source(self) -> tuple[str, forge.Repository]:
        """The URL on GitHub that the branch is pushed to, and the repository there."""
        remote, target = self._destination.remote, self._target
        for url in remotes.push_urls(self._git, remote):
            if address := remotes.address_on(target.address.host, url):
                is_target = address == target.address
                return url, target if is_target else forge.repository(self._git.directory, address)
        raise self._wrong_remote(f"is not on {target.address.host}")

    def _require_possible(self) -> None:
        """Refuse what GitHub would turn down once the branch was pushed."""
        source, target, pushed_as = self._source, self._target, self._destination.branch
        if target.archived:
            message = f"{target.address} is archived, and takes no pull request"
            raise ControlError("gh_failed", message, next_step="choose another with gh repo set-default")
        if source == target:
            if pushed_as in (self._into, target.default_branch):
                message = f"pushing {self._branch} would change {pushed_as} of {target.address} directly"
                raise Refusal("bad_branch", message, next_step="put the task on a branch of its own")
        elif not (source.parent or target.parent):
            raise self._wrong_remote(f"is no fork of {target.address}")
        elif source.address.owner == target.address.owner:
            raise self._wrong_remote(f"gh cannot tell from {target.address}, as they have one owner")
        if not remotes.tip_at(self._git, self.base_remote, self._into):
            message = f"{target.address} has no branch {self._into} to open a pull request for"
            step = f"push {self._into} to {self.base_remote}, or name another with --into"
            raise ControlError("bad_base", message, next_step=step)

    def _wrong_remote(self, fault: str) -> ControlError:
        return ControlError(
            "no_remote",
            f"git pushes {self._branch} to {self._destination.remote}, which {fault}",
            next_step=f"name another remote with git config branch.{self._branch}.pushRemote REMOTE",
        )

    def _replaced_by(self, tip: str) -> str | None:
        """The remote's commit that pushing `tip` has to force over. Refuses if others' work would go."""
        git, (remote, pushed_as) = self._git, self._destination
        theirs = remotes.tip_at(git, self._push_url, pushed_as)
        if not theirs:
            return None
        shown = []
        if git.commit(theirs):
            if not commits.beyond(git, [theirs], [tip], "-1"):
                return None
            if not (lost := self._others_commits(theirs, tip)):
                return theirs
            shown = git.lines("log", "--no-walk", "--format=%h %an: %s", *lost[:_COMMITS_SHOWN], "--")
        raise Refusal(
            "remote_ahead",
            f"{pushed_as} on {remote} has commits that are not this task's, and {self._branch} lacks them",
            details=shown,
            next_step=f"run git pull --no-rebase {remote} {pushed_as} in {git.directory}, then land again",
        )

    def _others_commits(self, theirs: str, tip: str) -> list[str]:
        """What `theirs` has and `tip` has no copy of, less the task's own commits from before a rewrite."""
        git = self._git
        bases = (self._into, self._txn.record.base_branch, self._target.default_branch)
        kept = [f"^refs/remotes/{self.base_remote}/{name}" for name in bases if name]
        lacking = ("--ignore-missing", "--cherry-pick", "--right-only", f"{tip}...{theirs}", *kept)
        dropped = [row.partition(" ") for row in git.lines("log", "--format=%H %ae", *lacking, "--")]
        reflog = git.lines("log", "--walk-reflogs", "--format=%H%x00%ae%x00%gs", HEADS + self._branch, "--")
        entries = [row.split("\0") for row in reflog]
        never_here = set(commits.beyond(git, [theirs], [commit for commit, _, _ in entries]))
        # An agent may commit under an address of its own.
        own_authors = {author for _, author, action in entries if action.startswith("commit: ")}
        own_authors.add(git.attempt("var", "GIT_AUTHOR_IDENT").text.partition("<")[2].partition(">")[0])
        return [commit for commit, _, author in dropped if commit in never_here or author not in own_authors]

    def _push(self, tip: str) -> None:
        """Publish `tip` as the task's branch, and no tag, other branch or submodule with it."""
        git, branch, (remote, pushed_as) = self._git, self._branch, self._destination
        options = ["--quiet", "--no-follow-tags", f"--recurse-submodules={self._submodule_rule()}"]
        if replaced := self._replaced_by(tip):
            options.append(f"--force-with-lease={HEADS}{pushed_as}:{replaced}")
        project = Path(self._txn.record.project)
        pusher = base.for_remote(Git.committing(git.directory, project), remote, project)
        if f"remote.{remote}.mirror" in git.config:
            pusher = pusher.using({f"remote.{remote}.mirror": "false"})
        done = pusher.perform("push", *options, "--", remote, f"{tip}:{HEADS}{pushed_as}")
        if done.status:
            raise failure(f"git would not push {branch} to {remote}", done)
        self._txn.changed(Effect.BRANCH_PUSHED, branch, remote)
        if f"branch.{branch}.merge" not in git.config:
            with sole_writer(git.directory):
                git.attempt("branch", f"--set-upstream-to=refs/remotes/{remote}/{pushed_as}", branch)

    def _submodule_rule(self) -> str:
        """`check` if the user's git would push submodules or check them, since we push none."""
        config = self._git.config
        setting = config.get("push.recursesubmodules", config.get("submodule.recurse", "no"))
        return "no" if setting.lower() in ("no", "false", "off", "0") else "check"

    def _summary(self, tip: str) -> str:
        """The message of the only commit, or else the first one's subject and a list of all."""
        git = remotes.tracking(self._git, self._into, self.base_remote)
        known = f"refs/remotes/{self.base_remote}/{self._into}"
        if not git.commit(known):
            base.fetch(git, [self._into], self._txn.warn)
        messages = git.fields("log", "-z", "--reverse", "--no-merges", "--format=%B", f"{known}..{tip}", "--")
        subjects = [message.partition("\n")[0] for message in messages]
        if len(messages) == 1 and subjects[0]:
            return messages[0]
        title = next(filter(None, subjects), self._branch)
        return "\n".join([title, *(f"- {subject}" for subject in subjects)])
