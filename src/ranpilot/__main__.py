"""Lets `python -m ranpilot` stand for the command."""

from ranpilot.cli.main import main

if __name__ == "__main__":
    main()
