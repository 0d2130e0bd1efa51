"""The `holdstep` command."""

from holdstep.cli.arguments import parse
from holdstep.cli.commands import main, run

__all__ = ["main", "parse", "run"]
