"""Running the commands without their start-up, by forking a process that has imported the packages."""
