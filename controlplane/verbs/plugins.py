"""`fm-fleet plugins`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from controlplane.context import Context
from controlplane.results import (
    Result,
)
from controlplane.survey.installed import Plugin, describe_plugins
from controlplane.verbs.request import HomeRequest


class Installed(Result):
    plugins: Sequence[Plugin]


@dataclass(frozen=True)
class Plugins(HomeRequest[Installed]):
    """List each plugin with its package and version, what it can do, and whether its runtime is there."""

    def run(self, context: Context) -> Installed:
        return Installed(plugins=describe_plugins(context))
