"""The `evibag` command. Each module imports only click until its command runs."""
