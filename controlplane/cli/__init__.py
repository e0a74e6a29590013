"""The command lines. Nothing heavy is imported until the arguments are parsed."""
