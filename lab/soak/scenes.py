"""What a step has to work with, and the chances of the ways in which it gives a command."""

from __future__ import annotations

import random
from typing import NamedTuple

from lab.soak import blows, supervisor
from lab.soak.commands import Command, Runner
from lab.soak.slots import Slot
from lab.soak.world import World

_BY_API, _BY_MCP, _DRY = 0.12, 0.08, 0.03
_ONLY_LOOKING = ("status", "wait", "diff", "peek", "reply", "path", "log", "conflicts", "report", "events")


class Scene(NamedTuple):
    world: World
    runner: Runner
    slot: Slot
    dice: random.Random

    def varied(self, command: Command, effects: int, struck: float, *, in_a_race: bool = False) -> Command:
        """Perhaps through the API or MCP, as a dry run, or with a blow to come. `struck` is its chance."""
        changes, route = command.name not in (*_ONLY_LOOKING, "doctor"), self.dice.random()
        if route < _BY_API:
            command = command._replace(route="api")
        elif route < _BY_API + _BY_MCP and supervisor.offers(command) and not in_a_race:
            command = command._replace(route="mcp")
        if changes and self.dice.random() < _DRY:
            return command._replace(arguments=[*command.arguments, "--dry-run"])
        if command.route == "mcp" or self.dice.random() >= struck:
            return command
        return command._replace(
            blow=blows.draw(self.dice, effects, has_workers=changes and command.has_workers)
        )
