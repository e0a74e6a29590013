"""On macOS psutil may raise SystemError for a process. No pane may then crash a listing, or go missing."""

import os
from unittest import mock

import psutil
import pytest

from controlplane.sdk import Home
from fm_backend_cmux import CmuxBackend
from fm_backend_orca import OrcaBackend
from fm_backend_zellij import ZellijBackend
from lab.runtimes.cmux import DoubleCmux
from lab.runtimes.orca import DoubleOrca
from lab.runtimes.zellij import ZellijDouble


@pytest.mark.parametrize(
    ("runtime_class", "backend_class", "listing"),
    [
        (DoubleCmux, CmuxBackend, "system.top"),
        (DoubleOrca, OrcaBackend, "diagnostics.memory"),
        (ZellijDouble, ZellijBackend, None),
    ],
)
def test_a_pane_stays_listed_and_alive(sandbox, runtime_class, backend_class, listing):
    runtime = runtime_class(sandbox)
    sandbox.spawn("a1", f"--backend={runtime.backend}")
    if listing:
        runtime.call("double.set", lacks=[listing])  # so that the backend reads the processes itself
    with mock.patch.dict(os.environ, sandbox.env, clear=True):
        backend = backend_class(Home.at(sandbox.home), {}, 20)
        address = backend.validate("a1", sandbox.record("a1"))
        for method in ("environ", "status", "children", "create_time", "is_running"):
            backend.snapshot(address.server)
            with mock.patch.object(psutil.Process, method, side_effect=SystemError):
                panes = backend.snapshot(address.server).panes
            assert [pane.dead for pane in panes if pane.id == address.pane] == [False]
        backend.release()
