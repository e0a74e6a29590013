import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from controlplane.harnesses.builtin import BUILT_IN
from controlplane.harnesses.catalog import Catalog
from controlplane.store import history
from controlplane.store.home import Home
from controlplane.store.record import Record
from controlplane.transcripts import lines, tally, updating, watch
from controlplane.transcripts.prices import can_price
from controlplane.transcripts.tasks import kept_usage, replies_of, summary_of
from controlplane.transcripts.values import Tokens

CATALOG = Catalog(BUILT_IN)
# One response of the doubles, at Sonnet 4.5's $3, $0.30 and $15 a million.
PRICE = (1000 * 3 + 200 * 0.3 + 30 * 15) / 1e6


def responses(count):
    return Tokens(1000 * count, 200 * count, 0, 30 * count)


class Task:
    def __init__(self, home, worktree):
        self.home = home
        self.ledger = home.data / "t/usage.one.jsonl"
        self.record = Record(home.record_path("t"))
        launch = f"s{int(time.time())}.1.1"
        self.set(worktree=str(worktree), harness="claude", fm_instance="one", spawn_gen=launch)

    def set(self, **fields):
        self.record = self.record.changed(fields)
        return self

    def usage(self, **options):
        return summary_of(self.home, self.record, CATALOG, **options).usage

    def headline(self, **options):
        return summary_of(self.home, self.record, CATALOG, **options).headline.text

    def said(self, last=9, **options):
        return [each.text for each in replies_of(self.home, self.record, CATALOG, last=last, **options)]


@pytest.fixture
def task(tmp_path, user, worktree):
    return Task(Home.at(tmp_path / "home"), worktree)


@pytest.fixture
def settled(monkeypatch):
    """As if every file had been written some seconds before it is looked at."""
    monkeypatch.setattr(watch, "COARSEST_TIME", 0)


def test_each_response_counts_once_over_subagents_and_conversations(task, begin, program, worktree):
    assert task.set(harness=program).usage() is None
    begin(program, worktree.with_name("my-tree")).turn("Another task's")
    chat = begin(program)
    chat.ask()
    chat.answer("Looking", tool=True)
    assert task.usage().tokens == responses(1)
    chat.delegate("A subagent's")
    chat.answer("  \n# First\treply\nand more")
    assert (task.usage().tokens, task.headline()) == (responses(3), "# First reply")
    cleared = begin(program, at=chat.at + 5).turn("After clearing")
    os.utime(cleared.path, (cleared.at, cleared.at))
    usage = task.usage()
    assert usage[:3] == (responses(4), pytest.approx(4 * PRICE), False)
    assert task.said() == ["  \n# First\treply\nand more", "After clearing"]
    assert task.headline() == "After clearing"
    task.ledger.unlink()
    assert task.usage() == usage


def test_an_adopted_conversation_counts_from_its_adoption(task, begin, program):
    begin(program, at=time.time() - 900).turn("Not adopted")
    chat = begin(program, at=time.time() - 600).turn("By hand")
    task.set(harness=program, fm_conversation=chat.id)
    assert task.usage().tokens == Tokens()
    chat.at = time.time()
    chat.turn("Adopted")
    assert task.usage().tokens == responses(1)
    assert task.said(2, conversations=[chat.id]) == ["By hand", "Adopted"]


def test_launches_that_nobody_looked_at_count_from_the_spawn(task, begin, monkeypatch):
    now = time.time()
    earlier_task = [(900, "spawn", "effect"), (700, "teardown", "complete")]
    spawn = [(600, "spawn", "effect"), (520, "spawn", "effect"), (500, "spawn", "spawned")]
    task.home.path.mkdir()
    for age, verb, event in (*earlier_task, *spawn, (400, "spawn", "failed")):
        with monkeypatch.context() as patch:
            patch.setattr(time, "time", lambda age=age: now - age)
            history.append(task.home, "t", verb, event, "")
    begin("claude", at=now - 800).turn("An earlier task's")
    begin("claude", at=now - 550).turn("First launch")
    begin("codex").turn("Second launch")
    assert task.set(harness="codex", fm_unattended="no").usage().tokens == responses(2)
    assert task.said(2) == ["First launch", "Second launch"]
    assert task.set(harness="aider").usage()[::2] == (responses(2), True)


def test_figures_outlive_the_transcripts_and_are_not_a_later_tasks(task, begin):
    chat = begin("claude").turn("One")
    usage = task.usage()
    chat.path.unlink()
    assert task.usage() == usage
    later = time.time() + 60
    begin("claude", at=later).turn("Two").turn("Three")
    os.utime(next(chat.path.parent.iterdir()), (later, later))
    task.set(fm_instance="two", spawn_gen=f"s{int(later)}.1.1").usage()
    assert [each.tokens for each in kept_usage(task.home, "t").values()] == [responses(1), responses(2)]


def test_with_nothing_new_no_transcript_is_opened_and_nothing_is_written(
    task, begin, program, settled, monkeypatch
):
    begin(program).turn("One").delegate("Two")
    usage = task.set(harness=program).usage()
    monkeypatch.delattr(updating, "update")
    assert task.usage() == usage


def test_a_settled_store_still_shows_what_is_new(task, begin, program, settled, user):
    def age():
        for path in user.rglob("*"):
            os.utime(path, (time.time() - 0.5,) * 2)

    task.set(harness=program).usage()
    chat = begin(program).turn("One")
    for count, change in enumerate((chat.turn, chat.delegate, lambda text: begin(program).turn(text)), 1):
        age()
        assert task.usage().tokens == responses(count)
        change("More")
    assert task.usage().tokens == responses(4)


def test_reading_carries_on_where_it_left_off(task, begin, monkeypatch):
    chat = begin("claude")
    for _ in range(50):
        chat.turn("Early")
    task.usage()
    chat.ask()
    chat.answer("Looking", tool=True)
    parsed, parse = [], lines.parse
    monkeypatch.setattr(lines, "parse", lambda line: parsed.append(line) or parse(line))
    assert (task.usage().tokens, task.headline()) == (responses(51), "Early")
    assert parsed
    assert not any(b"Early" in line for line in parsed)


def test_a_fresh_ledger_imports_nothing_heavy(task, begin, user):
    begin("claude").turn("One")
    for path in (user, *user.rglob("*")):
        os.utime(path, (time.time() - 30,) * 2)
    task.set(spawn_gen=f"s{int(time.time()) - 60}.1.1").usage()
    script = f"""if True:
        import sys, pathlib
        from controlplane.harnesses import builtin, catalog
        from controlplane.store import home, record
        from controlplane.transcripts.tasks import summary_of
        place = home.Home.at({str(task.home.path)!r})
        task = record.Record(place.record_path("t"), {task.record.text!r})
        print(summary_of(place, task, catalog.Catalog(builtin.BUILT_IN)).usage.tokens.total)
        print({{"genai_prices", "sqlite3", "controlplane.transcripts.updating"}} & set(sys.modules))
    """
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "1230\nset()\n"


def test_an_unknown_model_has_tokens_and_no_cost(task, begin):
    chat = begin("claude").turn("One", model="home-made")
    assert task.usage()[:3] == (responses(1), None, True)
    chat.turn("Two")
    usage = task.usage()
    assert usage[:3] == (responses(2), pytest.approx(PRICE), True)
    assert (usage.unpriced, usage.by_model["home-made"].cost) == (["home-made"], None)


def test_prices_are_looked_up_only_for_new_tokens(task, begin, monkeypatch):
    chat = begin("claude").turn("One", model="home-made")
    usage = task.usage()
    chat.ask()
    monkeypatch.delattr(tally, "cost_of")
    assert task.usage() == usage


def test_a_cache_that_is_kept_for_an_hour_costs_more(task, begin):
    chat = begin("claude")
    chat.ask()
    kinds = {"ephemeral_1h_input_tokens": 600}
    usage = {"input_tokens": 0, "cache_creation_input_tokens": 1000, "cache_creation": kinds}
    chat.line("assistant", {"id": "m", "model": "claude-sonnet-4-5", "content": [], "usage": usage})
    assert task.usage().cost == pytest.approx((400 * 3.75 + 600 * 6) / 1e6)


@pytest.mark.parametrize(
    ("line", "partial"),
    [
        ('{"type": "assistant", "mess', True),
        ("\0\0\udcff", True),
        ("[1]", True),
        ('{"type": "assistant", "message": {"model": "m", "usage": {"input_tokens": -5}}}', True),
        ('{"type": "new-kind", "usage": {"tokens": 5}}', True),
        ('{"type": "new-kind", "title": "Harmless"}', False),
        ("  ", False),
    ],
)
def test_a_torn_or_unknown_line_is_skipped(task, begin, line, partial):
    chat = begin("claude").turn("One")
    with chat.path.open("ab") as file:
        file.write(os.fsencode(line + "\n"))
    chat.turn("Two")
    assert task.usage()[::2] == (responses(2), partial)


def test_a_half_written_line_counts_once_it_is_whole(task, begin):
    chat = begin("codex").turn("One").turn("Two")
    whole = chat.path.read_text()
    cut = whole.rindex("token_usage_record")
    chat.path.write_text(whole[:cut])
    assert task.usage()[::2] == (responses(1), True)
    chat.append(whole[cut:])
    assert task.usage()[::2] == (responses(2), False)


def test_a_rewritten_or_copied_transcript_does_not_count_twice(task, begin):
    chat = begin("claude").turn("One").turn("Two")
    task.usage()
    chat.path.write_text("".join(chat.path.read_text().splitlines(keepends=True)[:-2]))
    fork = begin("claude", at=chat.turn("Three").at + 1)
    fork.append(chat.path.read_text().replace(chat.id, fork.id))
    fork.turn("Four")
    assert task.usage()[::2] == (responses(4), False)
    assert task.said(conversations=[fork.id]) == ["One", "Three", "Four"]


def test_the_copies_in_a_fork_of_opencodes_do_not_count(task, begin):
    chat = begin("opencode").turn("One")
    fork = begin("opencode", at=chat.at + 5)
    fork.at = chat.at
    fork.turn("One").at += 10
    fork.turn("Two")
    assert task.usage()[::2] == (responses(2), False)


def test_an_older_codex_is_counted_by_its_running_totals(task, begin):
    chat = begin("codex")
    chat.itemised = False
    chat.turn("One").turn("Two").delegate("A subagent's")
    assert task.usage().tokens == responses(3)


def test_claudes_own_totals_add_the_calls_that_it_does_not_list(task, begin):
    def leave(count, model="claude-sonnet-4-5[1m]"):
        totals = dict(
            zip(("inputTokens", "cacheReadInputTokens", "", "outputTokens"), responses(count), strict=True)
        )
        chat.write({"type": "cost-state", "modelUsage": {model: totals}})

    chat = begin("claude", at=time.time() - 600).turn("By hand")
    leave(1 + 1)
    chat.at = time.time()
    chat.turn("Adopted").delegate("A subagent's")
    leave(3 + 2)
    assert task.usage()[:2] == (responses(3), pytest.approx(3 * PRICE))
    chat.turn("Resumed")
    assert task.usage().tokens == responses(4)
    leave(4 + 2, model="another-spelling")
    assert task.usage().tokens == responses(3)


def test_somebody_elses_reply_in_the_worktree_is_not_the_tasks(task, begin):
    chat = begin("claude").turn("Ours")
    script = begin("claude", at=chat.at + 1)
    script.ask(entrypoint="sdk-cli")
    script.answer("A script's")
    begin("codex", at=chat.at + 2).turn("A reviewer's")
    assert (task.said(), task.headline()) == (["Ours"], "Ours")
    begin("claude", at=chat.at + 3).turn("A visitor's")
    assert (task.said(conversations=[chat.id]), task.headline(conversations=[chat.id])) == (["Ours"], "Ours")


def test_a_store_that_only_the_agent_knew_is_remembered(task, begin, user, tmp_path):
    chat = begin("claude").turn("One")
    chat.path = (user / ".claude").rename(tmp_path / "moved") / chat.path.relative_to(user / ".claude")
    assert task.usage() is None
    assert task.usage(variable={"CLAUDE_CONFIG_DIR": str(tmp_path / "moved")}.get).tokens == responses(1)
    chat.turn("Two")
    assert (task.usage().tokens, task.said(1)) == (responses(2), ["Two"])
    task.ledger.unlink()
    assert task.set(fm_env=json.dumps({"CLAUDE_CONFIG_DIR": str(tmp_path / "moved")})).usage()


def test_readers_at_once_agree(task, begin):
    chat = begin("claude").turn("First")
    with ThreadPoolExecutor(6) as pool:
        looks = []
        for _ in range(30):
            looks.append(pool.submit(task.usage))
            chat.turn("More")
    assert all(look.result().tokens.input <= 31_000 for look in looks)
    assert task.usage()[::2] == (responses(31), False)


def test_a_home_that_cannot_be_written_still_gives_the_figures(task, begin, tmp_path):
    begin("claude").turn("One")
    assert task.usage(save=False).tokens == responses(1)
    assert not task.home.path.exists()
    task.home.data.mkdir(parents=True)
    (task.home.data / "t").symlink_to(tmp_path)
    assert task.usage().tokens == responses(1)
    assert not list(tmp_path.glob("*usage*"))


@pytest.mark.parametrize("damage", [b"", b"[]\n{}\n", b'{"version": 1}\n{}\n', b"\xff\0"])
def test_a_damaged_ledger_is_made_again(task, begin, damage):
    begin("claude").turn("One")
    usage = task.usage()
    task.ledger.write_bytes(damage)
    assert task.usage() == usage
    assert list(kept_usage(task.home, "t").values()) == [usage]


def test_a_ledger_of_a_later_version_is_left_alone(task, begin):
    begin("claude").turn("One")
    task.ledger.parent.mkdir(parents=True)
    task.ledger.write_text('{"version": 2}\n{}\n')
    assert task.usage().tokens == responses(1)
    assert task.ledger.read_text() == '{"version": 2}\n{}\n'


@pytest.mark.parametrize(
    ("harness", "model", "expected"),
    [
        ("claude", None, True),
        ("claude", "opus[1m]", True),
        ("claude", "us.anthropic.claude-sonnet-4-5-20250929-v1:0", True),
        ("claude", "home-made", False),
        ("codex", "gpt-5", True),
        ("opencode", "openrouter/anthropic/claude-sonnet-4.5", True),
        ("pi", "my-proxy/gpt-5", True),
        ("pi", None, False),
        ("aider", "gpt-5", False),
    ],
)
def test_whether_a_launch_can_be_priced(harness, model, expected):
    assert can_price(CATALOG.named(harness), model) is expected
