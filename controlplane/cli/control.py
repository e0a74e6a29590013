"""`fm-control <task> <verb>`."""

from controlplane.cli.running import run_command


def main() -> None:
    run_command("fm-control")
