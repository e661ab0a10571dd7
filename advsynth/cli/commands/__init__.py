"""One module a command. To add one, write its `command` function here and name it in `advsynth.cli.app`.

Import the library inside that function, so that ``advsynth --help`` stays quick.
"""
