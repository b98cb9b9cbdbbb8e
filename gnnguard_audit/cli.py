"""The `gnnguard` command. Each subcommand is a function that adds its arguments, and one that runs it."""

import argparse
import sys
from collections.abc import Callable, Sequence
from importlib import metadata
from pathlib import Path

from gnnguard_audit.errors import AuditError
from gnnguard_audit.settings.runtime import Runtime

Parser = argparse.ArgumentParser
Arguments = argparse.Namespace
Command = Callable[[Arguments], int | None]  # returns the exit status, if that is not 0


def init(parser: Parser) -> Command:
    """Write a spec, a recipe and models that pass an audit as they are."""
    parser.add_argument("folder", nargs="?", type=Path, default=Path(), help="default: this one")

    def run(arguments: Arguments) -> None:
        from gnnguard_audit.starter import write_starter

        for path in write_starter(arguments.folder):
            print(f"wrote {path}")
        print("Now run `pytest` in that folder. Then put your own model in place of the example.")

    return run


def inspect(parser: Parser) -> Command:
    """Describe a model file."""
    parser.add_argument("file", type=Path)
    parser.add_argument("--trust", action="store_true", help="let the file run its author's code")

    def run(arguments: Arguments) -> None:
        from gnnguard_audit.models.files.inspect import describe_file

        print(describe_file(arguments.file, trust=arguments.trust))

    return run


def cache(parser: Parser) -> Command:
    """List or clear the cache of reference models."""
    parser.add_argument("action", nargs="?", choices=("list", "clear"), default="list")
    parser.add_argument("folder", nargs="?", type=Path, default=Runtime.cache, help="default: %(default)s")

    def run(arguments: Arguments) -> None:
        from gnnguard_audit import housekeeping

        action = housekeeping.clear if arguments.action == "clear" else housekeeping.listing
        print(action(arguments.folder))

    return run


COMMANDS = (init, inspect, cache)


def main(argv: Sequence[str] | None = None) -> int:
    parser = Parser(prog="gnnguard", description="Audits of graph neural networks. `pytest` runs them.")
    parser.add_argument("--version", action="version", version=metadata.version("gnnguard-audit"))
    commands = parser.add_subparsers(required=True, metavar="command")
    for command in COMMANDS:
        own = commands.add_parser(command.__name__, help=command.__doc__, description=command.__doc__)
        own.set_defaults(run=command(own))
    arguments = parser.parse_args(argv)
    try:
        return arguments.run(arguments) or 0
    except (AuditError, OSError) as error:
        print(f"gnnguard: {error}", file=sys.stderr)
        return 1
