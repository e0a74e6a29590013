"""`fm-fleet mcp`. Only running it imports the SDK."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from controlplane.results import (
    Result,
)
from controlplane.verbs.request import HomeRequest, option

if TYPE_CHECKING:
    from controlplane.context import Context


@dataclass(frozen=True, kw_only=True)
class Serve(HomeRequest[Result]):
    """Offer the verbs as MCP tools, on standard input and output. They only look, unless told otherwise."""

    streams = True
    allow_changes: bool = option("also offer the verbs that start, steer, land and remove tasks")

    def run(self, context: Context) -> Result:
        return self.across(context, ())

    def across(self, context: Context, hosts: Sequence[str]) -> Result:
        from controlplane.mcp.server import serve

        serve(hosts, allow_changes=self.allow_changes)
        return Result()
