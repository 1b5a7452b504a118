"""`python -m smoothjax`."""

from smoothjax.cli import main

if __name__ == "__main__":
    main()
