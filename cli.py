"""Run advsynth from a checkout: ``python cli.py haze samples``."""

from advsynth.cli.app import main

if __name__ == "__main__":
    main()
