"""The `gnnguard` command. Each subcommand is a function that adds its arguments, and one that runs it."""

import argparse
import os
import sys
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING

from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.gitignore import ignore_file
from gnnguard_audit.core.quiet import ignore_pyg_warnings
from gnnguard_audit.registration.files import RECORD_SUFFIX, SPEC_SUFFIX
from gnnguard_audit.settings.evidence import Registering, Verification
from gnnguard_audit.settings.runtime import Runtime

if TYPE_CHECKING:
    from gnnguard_audit.findings.report import Report
    from gnnguard_audit.settings.spec import Spec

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


def _runtime_flags(parser: Parser) -> Callable[[Arguments], Runtime]:
    parser.add_argument(
        "--cache", type=_path, metavar="DIR", default=Runtime.cache, help="default: %(default)s"
    )
    parser.add_argument(
        "--device", type=_filled, default=Runtime.device, help="the device that audits will use"
    )
    return lambda given: Runtime(cache=given.cache.resolve(), workers=1, device=given.device.lower())


def _checked(path: Path, runtime: Runtime) -> int:
    from gnnguard_audit.audit import Audit, Request
    from gnnguard_audit.forecast import forecast
    from gnnguard_audit.settings.spec import read_spec

    request = Request.of(read_spec(path, needs_tests=False), path.name.removesuffix(SPEC_SUFFIX), path.parent)
    with closing(Audit(request, runtime)) as audit:
        found = forecast(audit, replace(runtime, workers=None))
    step = (
        "Now run `pytest`."
        if request.sources or request.settings.privacy
        else "Add a suspect, and run `pytest`."
    )
    print(*found.lines(), *[f"Nothing stands in the way. {step}"] * (not found.problems), sep="\n")
    return int(bool(found.problems))


def init(parser: Parser) -> Command:
    """Write a spec for a training script. Without one, write an example that passes an audit as it is."""
    add, runtime = parser.add_argument, _runtime_flags(parser)
    add("--file", type=_path, help="the trained target; default: the file that the script saves")
    add(
        "script", nargs="?", type=_path, default=Path(), help="or a folder for the example; default: this one"
    )
    add("args", nargs=argparse.REMAINDER, help="the script's own arguments")

    def run(arguments: Arguments) -> int | None:
        if arguments.script.suffix.lower() == ".py" or arguments.script.is_file():
            from gnnguard_audit.starter.script import write_spec

            print(
                f"Running {arguments.script}, to see what it trains. None of your files can change.",
                flush=True,
            )
            args = arguments.args[arguments.args[:1] == ["--"] :]
            written = write_spec(arguments.script, args, arguments.file, runtime(arguments))
            print(*(f"wrote {path}" for path in written), sep="\n", flush=True)
            return _checked(written[0], runtime(arguments))
        from gnnguard_audit.starter import write_starter

        if arguments.args or arguments.file:
            parser.error("--file and further arguments are for a script")
        for path in write_starter(arguments.script):
            print(f"wrote {path}")
        print("Now run `pytest` in that folder. Then put your own model in place of the example.")
        return None

    return run


def check(parser: Parser) -> Command:
    """Say quickly what would stop a spec's audit, and what the audit will cost."""
    parser.add_argument("spec", type=_path)
    runtime = _runtime_flags(parser)
    return lambda arguments: _checked(arguments.spec.absolute(), runtime(arguments))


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
    """Make a key to sign reports and records with."""
    parser.add_argument("file", type=_path, help="for the private key; the public one goes to FILE.pub")

    def run(arguments: Arguments) -> None:
        from gnnguard_audit.evidence.keys import generate, public_text

        path = arguments.file.absolute()
        if not os.path.lexists(path):  # a file that is there is the user's, and is refused below
            ignore_file(path)
        key, public = generate(path)
        print(f"wrote {path}, which git ignores: keep it secret")
        print("sign with it by `pytest --gnnguard-key`, or by `gnnguard register --key`")
        print(f"wrote {public}: give it to those who verify your reports")
        print(f"public key: {public_text(key)}")

    return run


def register(parser: Parser) -> Command:
    """Before release, write a record that fixes a spec's target, data, recipe, settings and seeds."""
    add, add_one = parser.add_argument, parser.add_mutually_exclusive_group().add_argument
    add("spec", type=_path, help="it needs no suspect yet")
    add("--train", action="store_true", help="first train the target, from a fresh secret seed")
    add("--key", type=_path, metavar="FILE", help="sign the record with this key from `gnnguard keygen`")
    add_one("--tsa", type=_filled, metavar="URL", help="have the record dated by this RFC 3161 authority")
    add_one("--tsa-request", type=_path, metavar="FILE", help="offline: write a request for an authority")
    add_one("--tsa-reply", type=_path, metavar="FILE", help="offline: date the record by its reply")
    runtime_of = _runtime_flags(parser)

    def run(arguments: Arguments) -> None:
        from gnnguard_audit.audit import Audit, Request
        from gnnguard_audit.registration import command

        runtime = runtime_of(arguments)
        flags = {
            name: getattr(arguments, name) for name in ("train", "key", "tsa", "tsa_request", "tsa_reply")
        }
        path = arguments.spec.absolute()

        def opened(spec: Spec, name: str) -> Report:
            with closing(Audit(Request.of(spec, name, path.parent), runtime)) as audit:
                audit.open(guarded=True)
            return audit.report

        command.register(path, Registering(**flags, runtime=runtime), opened, partial(print, flush=True))

    return run


def verify(parser: Parser) -> Command:
    """Check a report's files, signature and record, and recompute its verdicts from its bundle."""
    add = parser.add_argument
    what = "its folder, a folder of reports, a record, or a registered spec, whose code is then run"
    add("report", nargs="?", type=_path, default=Path("reports"), help=what)
    add("--key", type=_filled, help="the auditor's public key: its file, or its 64 digits")
    add("--bundle", type=_path, help="the confidential bundle, or the folder that has it")
    add("--retrain", type=_path, metavar="SPEC", help="also retrain some twins; this runs the owner's code")
    add("--twins", type=int, metavar="N", help=f"how many to retrain (default: {Verification.twins})")
    add("--device", type=_filled, default=Verification.device, help="the torch device to retrain on")
    add("--root", type=_path, metavar="FILE", help="the root certificate of the record's dating authority")
    add("--record-key", type=_filled, metavar="KEY", help="the public key of whoever signed the record")

    def run(arguments: Arguments) -> int:
        from gnnguard_audit.evidence import keys
        from gnnguard_audit.verification import registered, verify

        if arguments.twins is not None and not (arguments.retrain and arguments.twins > 0):
            parser.error("--twins needs --retrain, and a number of 1 or more")
        asked = Verification(
            public_key=None if arguments.key is None else keys.load_public(arguments.key),
            bundle=arguments.bundle,
            retrain=arguments.retrain,
            twins=arguments.twins or Verification.twins,
            device=arguments.device,
            root=arguments.root,
            record_key=None if arguments.record_key is None else keys.load_public(arguments.record_key),
        )
        if arguments.report.name.endswith((RECORD_SUFFIX, SPEC_SUFFIX)) and not arguments.report.is_dir():
            if asked.bundle or asked.retrain or (asked.public_key and asked.record_key):
                parser.error("a record takes one key, and neither --bundle nor --retrain")
            asked = replace(asked, record_key=asked.record_key or asked.public_key)
            results = registered.verify_beside(arguments.report.absolute(), asked)
            print(results.text(str(arguments.report)))
            return int(bool(results.failures))
        folders, failed = verify.report_folders(arguments.report), False
        for folder in folders:
            results = verify.verify(folder, asked)
            print(results.text(str(folder)))
            failed = failed or bool(results.failures)
        if arguments.report not in folders and arguments.report.parent not in folders:
            print("No manifest covers index.html, or any other file outside these folders.")
        return int(failed)

    return run


COMMANDS = (init, check, inspect, cache, keygen, register, verify)


def main(argv: Sequence[str] | None = None) -> int:
    parser = Parser(prog="gnnguard", description="Audits of graph neural networks. `pytest` runs them.")
    parser.add_argument("--version", action="version", version=metadata.version("gnnguard-audit"))
    commands = parser.add_subparsers(required=True, metavar="command")
    for command in COMMANDS:
        own = commands.add_parser(command.__name__, help=command.__doc__, description=command.__doc__)
        own.set_defaults(run=command(own))
    arguments = parser.parse_args(argv)
    ignore_pyg_warnings()
    try:
        return arguments.run(arguments) or 0
    except (AuditError, OSError) as error:
        print(f"gnnguard: {error}", file=sys.stderr)
        return 1
