"""The night of `fm-lab night`, on the double of a chat agent."""

import pytest

from lab.night import script
from lab.night.double import play_on_the_double
from lab.story import Story

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("tmux")]


@pytest.mark.timeout(900)
def test_twenty_tasks_come_through_clashes_a_limit_and_three_kills(sandbox):
    play_on_the_double(Story(sandbox), script.WHOLE)
    assert len(list(sandbox.project.glob("parts/*"))) == 17
