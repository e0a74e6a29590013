import pytest

from controlplane.testing.conformance import Conformance


class TestTmux(Conformance):
    @pytest.fixture
    def runtime(self, tmux):
        return tmux
