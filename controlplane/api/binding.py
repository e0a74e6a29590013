"""Turning a row of the table of verbs into a typed method."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, TypeVar

from controlplane.api.many import Results
from controlplane.api.table import VERBS
from controlplane.verbs.request import HomeRequest, R, TaskRequest

P = ParamSpec("P")
F = TypeVar("F", bound=Callable[..., Any])


def on_task(name: str, kind: Callable[P, TaskRequest[R]]) -> Callable[Concatenate[Any, str, P], R]:
    def method(self: Any, task: str, /, *arguments: P.args, **options: P.kwargs) -> R:
        result: R = self._on_task(VERBS[name], kind(*arguments, **options), task)
        return result

    return documented(method, kind)


def on_home(name: str, kind: Callable[P, HomeRequest[R]]) -> Callable[Concatenate[Any, P], R]:
    def method(self: Any, /, *arguments: P.args, **options: P.kwargs) -> R:
        result: R = self._on_home(name, kind(*arguments, **options))
        return result

    return documented(method, kind)


def on_each(name: str, kind: Callable[P, TaskRequest[Any]]) -> Callable[Concatenate[Any, P], Results]:
    def method(self: Any, /, *arguments: P.args, **options: P.kwargs) -> Results:
        result: Results = self._on_each(VERBS[name], kind(*arguments, **options))
        return result

    return documented(method, kind)


def documented(method: F, kind: Callable[..., Any]) -> F:
    """So that `help` shows the request's options."""
    own = list(inspect.signature(method).parameters.values())[:-2]
    signature = inspect.Signature([*own, *inspect.signature(kind).parameters.values()])
    vars(method)["__signature__"], method.__doc__ = signature, kind.__doc__
    return method
