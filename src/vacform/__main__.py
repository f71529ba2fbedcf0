"""`python -m vacform` is the `vacform` command."""

from vacform.cli import main

if __name__ == "__main__":
    main(prog_name="vacform")
