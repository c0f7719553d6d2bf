"""`python -m evibag`."""

from evibag.cli.main import run

if __name__ == "__main__":
    run()
