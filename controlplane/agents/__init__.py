"""Starting and stopping the agent in a pane."""
