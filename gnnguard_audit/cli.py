"""The `gnnguard` command. Each subcommand is a function that adds its arguments, and one that runs it."""

import argparse
import os
import sys
from collections.abc import Callable, Sequence
from importlib import metadata
from pathlib import Path

from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.gitignore import ignore_file
from gnnguard_audit.settings.evidence import Verification
from gnnguard_audit.settings.runtime import Runtime

Parser = argparse.ArgumentParser
Arguments = argparse.Namespace
Command = Callable[[Arguments], int | None]  # returns the exit status, if that is not 0


def _filled(text: str) -> str:
    """An empty value comes from a variable that is not set. As a path it would mean the current folder."""
    if not text.strip():
        raise argparse.ArgumentTypeError("it is empty")
    return text


def _path(text: str) -> Path:
    return Path(_filled(text)).expanduser()


def init(parser: Parser) -> Command:
    """Write a spec, a recipe and models that pass an audit as they are."""
    parser.add_argument("folder", nargs="?", type=_path, default=Path(), help="default: this one")

    def run(arguments: Arguments) -> None:
        from gnnguard_audit.starter import write_starter

        for path in write_starter(arguments.folder):
            print(f"wrote {path}")
        print("Now run `pytest` in that folder. Then put your own model in place of the example.")

    return run


def inspect(parser: Parser) -> Command:
    """Describe a model file."""
    parser.add_argument("file", type=_path)
    parser.add_argument("--trust", action="store_true", help="let the file run its author's code")

    def run(arguments: Arguments) -> None:
        from gnnguard_audit.models.inspection import describe_file

        print(describe_file(arguments.file, trust=arguments.trust))

    return run


def cache(parser: Parser) -> Command:
    """List or clear the cache of reference models."""
    parser.add_argument("action", nargs="?", choices=("list", "clear"), default="list")
    parser.add_argument("folder", nargs="?", type=_path, default=Runtime.cache, help="default: %(default)s")

    def run(arguments: Arguments) -> None:
        from gnnguard_audit.pool import cache_listing

        action = cache_listing.clear if arguments.action == "clear" else cache_listing.listing
        print(action(arguments.folder))

    return run


def keygen(parser: Parser) -> Command:
    """Make a key to sign reports with."""
    parser.add_argument("file", type=_path, help="for the private key; the public one goes to FILE.pub")

    def run(arguments: Arguments) -> None:
        from gnnguard_audit.evidence.keys import generate, public_text

        path = arguments.file.absolute()
        if not os.path.lexists(path):  # a file that is there is the user's, and is refused below
            ignore_file(path)
        key, public = generate(path)
        print(f"wrote {path}, which git ignores: keep it secret, and give it to pytest as --gnnguard-key")
        print(f"wrote {public}: give it to those who verify your reports")
        print(f"public key: {public_text(key)}")

    return run


def verify(parser: Parser) -> Command:
    """Check a report's files and signature, and recompute its verdicts from its bundle."""
    add = parser.add_argument
    add("report", nargs="?", type=_path, default=Path("reports"), help="its folder, or a folder of reports")
    add("--key", type=_filled, help="the auditor's public key: its file, or its 64 digits")
    add("--bundle", type=_path, help="the confidential bundle, or the folder that has it")
    add("--retrain", type=_path, metavar="SPEC", help="also retrain some twins; this runs the owner's code")
    add("--twins", type=int, metavar="N", help=f"how many to retrain (default: {Verification.twins})")
    add("--device", type=_filled, default=Verification.device, help="the torch device to retrain on")

    def run(arguments: Arguments) -> int:
        from gnnguard_audit.evidence import keys
        from gnnguard_audit.verification import verify

        if arguments.twins is not None and not (arguments.retrain and arguments.twins > 0):
            parser.error("--twins needs --retrain, and a number of 1 or more")
        asked = Verification(
            public_key=None if arguments.key is None else keys.load_public(arguments.key),
            bundle=arguments.bundle,
            retrain=arguments.retrain,
            twins=arguments.twins or Verification.twins,
            device=arguments.device,
        )
        folders, failed = verify.report_folders(arguments.report), False
        for folder in folders:
            results = verify.verify(folder, asked)
            print(results.text(str(folder)))
            failed = failed or bool(results.failures)
        if arguments.report not in folders and arguments.report.parent not in folders:
            print("No manifest covers index.html, or any other file outside these folders.")
        return int(failed)

    return run


COMMANDS = (init, inspect, cache, keygen, verify)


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
