"""Development tools. They are not installed with evibag."""
