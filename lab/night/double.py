"""The night with the double of a chat agent in place of both programs."""

from __future__ import annotations

from collections.abc import Sequence

from lab.doubles.chat import install_chat
from lab.night.evening import Night
from lab.night.model import ScriptedModel
from lab.night.script import Task
from lab.story import Story


def play_on_the_double(story: Story, tasks: Sequence[Task]) -> None:
    with ScriptedModel(tasks) as model:
        night = Night(story, model)
        install_chat(story.sandbox, night.settings, hooks=True, transcript=True)
        story.sandbox.env["FM_CONTROL_LIMIT_PAUSE"] = "1"  # its resets are exact
        story.sandbox.behave(model=model.url)
        night.play([{"harness": "chat"}] * 2)
