from advsynth.cli.console import print_table

__all__ = ["print_table"]
