"""`python -m mammoseg`."""

from mammoseg.cli import main

if __name__ == "__main__":
    main()
