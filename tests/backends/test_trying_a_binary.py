"""`fm-lab runtime`."""

import pytest

from lab import runtime


@pytest.mark.parametrize("script", [None, "#!/bin/sh\necho 'screen 4.9'\n", "no program"])
def test_what_is_no_runtime_is_refused(sandbox, capsys, script):
    binary = sandbox.install_program("given", script) if script else sandbox.root / "missing"
    with pytest.raises(SystemExit, match="2"):
        runtime.main([str(binary)])
    assert str(binary) in capsys.readouterr().err


@pytest.mark.slow
def test_a_broken_binary_fails_where_its_double_passes(sandbox, capfd):
    binary = sandbox.install_program("given", "#!/bin/sh\necho 'herdr 9.9.9'\n")
    only = ["-k", "test_a_whole_life", "-n0", "tests/backends/test_herdr.py"]
    assert runtime.main([str(binary), "--operations=0", *only]) == 1
    said = capfd.readouterr().out
    assert "herdr 9.9.9: tests FAILED" in said
    assert ("1 passed" in said, "test_a_whole_life[real]" in said) == (True, True)
