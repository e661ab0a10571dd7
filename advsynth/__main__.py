"""``python -m advsynth``."""

from advsynth.cli.app import main

if __name__ == "__main__":
    main()
