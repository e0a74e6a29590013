"""`fm-teardown <task>...`."""

from controlplane.cli.running import run_command


def main() -> None:
    run_command("fm-teardown")
