"""The runner's decision, on tables and on any fleet."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from controlplane.api.runner.deciding import Action, Job, Rules, decide

NOW = 10_000.0
DONE = {"state": "finished", "ending": "ended", "land": True, "has_work": True}


def job(task="a", **facts):
    return Job(**{"task": task, "project": "app", "harness": "claude", "since": NOW - 5, **facts})


def decided(*jobs, slots=4, spent=False, pauses=None):
    return decide(jobs, Rules(slots, spent), pauses or {}, NOW)


@pytest.mark.parametrize(
    ("facts", "outcome"),
    [
        ({"state": "queued"}, "start"),
        ({"state": "queued", "waits_for": ["b"]}, "waiting"),
        ({"state": "working"}, "working"),
        ({"state": "idle"}, "working"),
        ({"state": "idle", "since": 0}, "left"),
        (DONE, "land"),
        ({**DONE, "state": "asleep"}, "land"),
        ({**DONE, "state": "died"}, "land"),
        ({**DONE, "state": "stopped"}, "left"),
        ({**DONE, "since": NOW}, None),
        ({**DONE, "land": False}, "finished"),
        ({**DONE, "has_work": False}, "left"),
        ({**DONE, "has_work": False, "has_landed": True}, "land"),
        ({**DONE, "asks": True}, "left"),
        ({**DONE, "ending": "interrupted"}, "left"),
        ({**DONE, "managed": False}, None),
        ({**DONE, "obstacle": "a conflict", "hand_backs": 2}, "hand back"),
        ({**DONE, "obstacle": "a conflict", "hand_backs": 3}, "left"),
        ({**DONE, "unfinished": "teardown", "has_landed": True}, "tear down"),
        ({**DONE, "unfinished": "teardown"}, "left"),
        *(({"state": state}, "left") for state in ("blocked", "failed", "stalled", "stopped")),
        ({"state": "died", "resumes": 1}, "resume"),
        ({"state": "died", "resumes": 2}, "left"),
        ({"state": "died", "died_asking": True}, "left"),
        ({**DONE, "state": "died", "died_asking": True}, "left"),
        ({"state": "died", "ending": "interrupted"}, "left"),
        ({"state": "died", "ending": "failed"}, "left"),
        ({"state": "limited", "resets_at": NOW + 1}, "waiting"),
        ({"state": "limited", "resets_at": NOW + 1, "fallback": "codex"}, "move"),
        ({"state": "limited", "since": 0, "resets_at": NOW - 59}, "waiting"),
        ({"state": "limited", "since": 0, "resets_at": NOW - 61}, "go on"),
        ({"state": "limited", "since": NOW - 30, "resets_at": NOW - 61, "limits": 3}, "go on"),
        ({"state": "limited", "since": NOW - 30, "resets_at": 1}, "waiting"),
        ({"state": "limited", "since": NOW - 61}, "go on"),
        ({"state": "limited", "since": NOW - 61, "limits": 1}, "waiting"),
        ({"state": "limited", "since": 0, "limits": 12}, "left"),
    ],
)
def test_one_task(facts, outcome):
    decision = decided(job(**facts))
    lists = [name for name in ("left", "waiting", "working", "finished") if getattr(decision, name)]
    assert [*lists, *(each.kind for each in decision.actions)] == ([outcome] if outcome else [])


def test_work_under_way_gets_a_slot_before_new_work():
    assert decided(job("new", state="queued"), job("old", state="died"), slots=1).actions == [
        Action("resume", "old")
    ]


def test_the_task_that_finished_first_lands_first():
    assert decided(job("a", **DONE), job("z", **DONE, since=NOW - 9)).actions == [Action("land", "z")]


def test_a_limit_holds_back_its_own_harness_only_and_outlasts_the_task_that_met_it():
    queued = job("b", state="queued"), job("c", state="queued", harness="codex")
    first = decided(job(state="limited", managed=False, resets_at=NOW + 100), *queued)
    assert first.actions == decided(*queued, pauses=first.pauses).actions == [Action("start", "c", "codex")]


moments = st.floats(NOW - 4000, NOW + 4000)
any_job = st.builds(
    job,
    project=st.sampled_from("pq"),
    harness=st.sampled_from(["claude", "codex"]),
    state=st.sampled_from(
        [
            "queued",
            "working",
            "busy",
            "idle",
            "finished",
            "asleep",
            "unknown",
            "died",
            "stopped",
            "blocked",
            "failed",
            "stalled",
            "limited",
        ]
    ),
    since=st.floats(NOW - 4000, NOW),
    waits_for=st.sampled_from([(), ("other",)]),
    fallback=st.sampled_from([None, "pi"]),
    ending=st.sampled_from([None, "ended", "ended", "interrupted", "failed"]),
    resets_at=st.none() | moments,
    obstacle=st.sampled_from([None, "a conflict"]),
    doing=st.sampled_from([None, None, None, "start", "land"]),
    **dict.fromkeys(("managed", "land", "has_work", "asks", "died_asking"), st.booleans()),
    **dict.fromkeys(("hand_backs", "resumes", "limits"), st.integers(0, 4)),
)


@given(
    st.lists(any_job, max_size=12),
    st.integers(1, 4),
    st.booleans(),
    st.dictionaries(st.sampled_from(["claude", "codex", "pi"]), moments),
)
def test_on_any_fleet_it_keeps_its_bounds_and_decides_nothing_for_a_person(fleet, slots, spent, pauses):
    jobs = {str(number): each._replace(task=str(number)) for number, each in enumerate(fleet)}
    decision = decided(*jobs.values(), slots=slots, spent=spent, pauses=pauses)
    prompting = [each for each in decision.actions if each.kind != "land"]
    assert len(prompting) <= (0 if spent else max(slots - len(decision.working), 0))
    assert len({each.task for each in decision.actions}) == len(decision.actions)
    landing_in = [each.project for each in jobs.values() if each.doing == "land"]
    for action in decision.actions:
        its = jobs[action.task]
        assert its.managed
        assert not its.doing
        assert its.state not in ("working", "busy", "blocked", "failed", "stalled", "stopped", "unknown")
        if action.kind in ("land", "hand back", "resume"):
            assert not its.died_asking
        if action.kind in ("land", "hand back"):
            assert (its.land, its.has_work, its.asks, its.ending) == (True, True, False, "ended")
        if action.kind == "land":
            assert its.project not in landing_in
            landing_in.append(its.project)
        else:
            assert pauses.get(action.harness or its.harness, 0) <= NOW
        assert action.kind != "start" or not its.waits_for
        assert action.kind != "hand back" or its.hand_backs < 3
        assert action.kind != "resume" or its.resumes < 2
    assert decision.look_again_at is None or decision.look_again_at > NOW
    assert decision.moving or not (decision.actions or any(jobs[each].managed for each in decision.working))


def test_a_job_that_never_ends_gives_up_its_slot():
    server = Job("a", "app", "claude", "working", NOW - 1800, land=True, background=True)
    decision = decided(server, Job("b", "app", "claude", "queued", 0), slots=1)
    assert (list(decision.left), decision.actions) == (["a"], [Action("start", "b", "claude")])
    assert decided(server._replace(since=NOW - 1799)).working == ["a"]


def test_a_child_waits_for_a_parent_that_is_to_land():
    child = Job("c", "app", "claude", "finished", 0, land=True, ending="ended", has_work=True, parent="p")
    for state, moving in (("working", True), ("blocked", False)):
        decision = decided(child, Job("p", "app", "claude", state, 0, land=True))
        assert (decision.actions, decision.waiting, decision.moving) == ([], {"c": "p"}, moving)
