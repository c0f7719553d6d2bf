"""The functions of `import evibag`. Each takes arguments as users give them, and calls the layers below."""
