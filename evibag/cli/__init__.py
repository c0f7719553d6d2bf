"""The `evibag` command. Only the module of the command that was asked for is loaded."""
