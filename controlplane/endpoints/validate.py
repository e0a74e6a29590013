"""Offline validation of a record. It makes no call to a runtime."""

from __future__ import annotations

import enum
import os
from typing import TYPE_CHECKING, NamedTuple

from controlplane.errors import ControlError, Malformed, Refusal, preserving
from controlplane.store.record import BINDING, FORMAT, Record

if TYPE_CHECKING:
    from controlplane.context import Context
    from controlplane.hookspecs import Address, Backend

#: The format says which backend a record with no `backend=` has.
UNNAMED_BACKEND = "tmux"
#: Holds the last `window` of a record whose endpoint was dropped.
ABANDONED = "fm_abandoned"


class Verdict(enum.IntEnum):
    VALID = 0
    REFUSED = 1
    UNBOUND = 2  # consistent in every other respect


class Validation(NamedTuple):
    verdict: Verdict
    backend: Backend | None = None
    address: Address | None = None  # None too if the record has no endpoint
    refusal: ControlError | None = None


def validate(context: Context, task: str, record: Record) -> Validation:
    try:
        _check_common_keys(task, record)
        backend = _backend(context, task, record)
        _check_binding(task, record)
        address = _address(backend, task, record) if has_endpoint(record) else None
    except ControlError as refusal:
        return Validation(Verdict.REFUSED, refusal=refusal)
    if address and backend.opaque_ids and BINDING not in record:
        text = f"legacy {_title(backend)} endpoint metadata for task {task} lacks an exact task binding"
        return Validation(Verdict.UNBOUND, backend, address, preserving("binding_missing", text))
    return Validation(Verdict.VALID, backend, address)


def has_endpoint(record: Record) -> bool:
    return "window" in record or ABANDONED not in record


def abandon_hint(task: str) -> str:
    return f"fm-control {task} rebind --abandon (drops the endpoint from the record and touches no pane)"


def _invalid(record: Record, text: str, key: str, *, way_out: str | None = None) -> Refusal:
    numbers = record.line_numbers(key)
    lines = f"line{'s' * (len(numbers) > 1)} {' and '.join(map(str, numbers))}"
    where = f"{record.path}: see '{key}' on {lines}" if numbers else f"{record.path} has no '{key}' line"
    # Dropping the endpoint helps only a record that still says where the work is.
    helps = way_out and record.exact("worktree") and record.exact("project")
    repair = f"correct that file, or run {way_out if helps else 'fm-fleet doctor'}"
    return preserving("record_invalid", text, where, next_step=repair)


def _check_common_keys(task: str, record: Record) -> None:
    if host := record.remote_host:
        raise ControlError(
            "remote_task",
            f"task {task} is a remotely placed secondmate on {host}",
            next_step="run the command on that host",
            stage="validate",
        )
    if record.get("fm_format", FORMAT) != FORMAT:
        text = f"the record of task {task} has format {record['fm_format']}, and this release reads {FORMAT}"
        raise preserving("newer_format", text, next_step="upgrade fm-controlplane")
    if has_endpoint(record) and not record.exact("window"):
        text = f"task {task} has a missing, empty, or ambiguous window endpoint"
        raise _invalid(record, text, "window", way_out=abandon_hint(task))
    for key in ("worktree", "project"):
        if not record.exact(key):
            raise _invalid(record, f"task {task} has a missing, empty, or ambiguous {key} identity", key)
    for key in ("window", "worktree", "project"):
        value = record.get(key, "")
        # A relative path would mean something else in every directory.
        if "\t" in value or "\r" in value or (key != "window" and not os.path.isabs(value)):
            raise _invalid(record, f"task {task} has malformed endpoint metadata", key)


def _backend(context: Context, task: str, record: Record) -> Backend:
    name = record.exact("backend") if "backend" in record else UNNAMED_BACKEND
    if name is None or name not in context.plugins.backend_names:
        text = f"task {task} has a missing, ambiguous, or unknown backend identity"
        raise _invalid(record, text, "backend", way_out=abandon_hint(task))
    return context.backend(name)


def _check_binding(task: str, record: Record) -> None:
    if len(record.line_numbers(BINDING)) > 1:
        raise _invalid(record, f"task {task} has an ambiguous endpoint task binding", BINDING)
    bound_to = record.get(BINDING, task)
    if not bound_to:
        raise _invalid(record, f"task {task} has an empty endpoint task binding", BINDING)
    if bound_to != task:
        raise _invalid(record, f"endpoint metadata belongs to task {bound_to}, not {task}", BINDING)


def _address(backend: Backend, task: str, record: Record) -> Address:
    try:
        return backend.validate(task, record)
    except Malformed as error:
        standard = f"{_title(backend)} endpoint metadata for task {task} is malformed or inconsistent"
        raise _invalid(record, str(error) or standard, "window", way_out=abandon_hint(task)) from None


def _title(backend: Backend) -> str:
    return backend.title or backend.name
