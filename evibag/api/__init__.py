"""The functions of `import evibag`, which the command is a thin layer over."""
