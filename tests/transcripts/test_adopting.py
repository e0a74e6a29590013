import json
import os

import pytest

from controlplane.errors import ControlError
from controlplane.harnesses.builtin import BUILT_IN
from controlplane.harnesses.conversation import own_conversation
from controlplane.transcripts.adopting import begun_by_hand
from controlplane.transcripts.turns import transcript_of


def written_at(chat, at):
    os.utime(chat.path, (at, at))
    return chat


def test_it_is_the_named_or_the_latest_and_never_another_folders(begin, program, worktree):
    first = written_at(begin("codex" if program == "pi" else "pi", at=1e9).turn("One"), 1e9 + 1)
    latest = begin(program).turn("Two")
    elsewhere = begin(program, worktree.with_name("my-tree")).turn("Three")
    for wanted, chat in ((None, latest), (first.id, first)):
        found = begun_by_hand(str(worktree), BUILT_IN, wanted)
        assert found.harness.name == chat.name
        assert (
            own_conversation({"worktree": str(worktree), **found.fields}, found.harness, os.getenv) == chat.id
        )
    with pytest.raises(ControlError, match=f"no conversation '{elsewhere.id}' was begun in") as refusal:
        begun_by_hand(str(worktree), BUILT_IN, elsewhere.id)
    assert refusal.value.details == [f"{program} has {latest.id} there", f"{first.name} has {first.id} there"]


def test_a_subagent_a_script_or_an_id_like_an_option_is_not_taken(begin, worktree):
    with pytest.raises(ControlError, match="no conversation was begun"):
        begun_by_hand(str(worktree), BUILT_IN)
    chat = begin("codex").turn("One")
    written_at(chat, chat.at - 1).delegate("A subagent's")
    begin("claude").ask(entrypoint="sdk-cli")
    begin("claude").ask(sessionId="--yolo")
    assert begun_by_hand(str(worktree), BUILT_IN).conversation.id == chat.id


@pytest.mark.parametrize(
    ("name", "variables", "settings", "place"),
    [
        ("qwen", {"QWEN_RUNTIME_DIR": "~/run"}, {}, "run/projects/{dashed}/chats/x.jsonl"),
        ("qwen", {}, {"advanced": {"runtimeOutputDir": "~/run"}}, "run/projects/{dashed}/chats/x.jsonl"),
        ("pi", {"PI_CODING_AGENT_SESSION_DIR": "{user}/flat"}, {"sessionDir": "other"}, "flat/x.jsonl"),
        ("pi", {}, {"sessionDir": "talks"}, "{worktree}/talks/x.jsonl"),
        ("opencode", {"OPENCODE_DB": "{user}/a [b].sqlite"}, {}, "a [b].sqlite"),
        ("opencode", {"OPENCODE_DB": "work.db"}, {}, ".local/share/opencode/work.db"),
    ],
)
def test_a_store_is_followed_when_it_moves(begin, monkeypatch, name, variables, settings, place):
    chat = begin(name).turn("One")
    moved = chat.user / place.format(**vars(chat))
    moved.parent.mkdir(parents=True, exist_ok=True)
    chat.path.rename(moved)
    assert transcript_of(chat.harness, chat.worktree, os.getenv) is None
    for variable, value in variables.items():
        monkeypatch.setenv(variable, value.format(**vars(chat)))
    if settings:
        path = chat.user / (".pi/agent" if name == "pi" else ".qwen") / "settings.json"
        path.write_text(json.dumps(settings), "utf-8-sig")
    assert transcript_of(chat.harness, chat.worktree, os.getenv).id == chat.id
    assert begun_by_hand(chat.worktree, BUILT_IN).conversation.id == chat.id
