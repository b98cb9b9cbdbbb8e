"""Training some twins again, to see that the bundle's answers are theirs. This runs the owner's code."""

import random
import re
import tempfile
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor

from gnnguard_audit.audit import Audit, Request
from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.hashing import digest
from gnnguard_audit.core.model import Tensors
from gnnguard_audit.evidence.bundle import Bundle
from gnnguard_audit.evidence.parsing import ASK_AGAIN
from gnnguard_audit.ownership.lineup.members import HIDDEN
from gnnguard_audit.ownership.references import ReferenceAnswers
from gnnguard_audit.ownership.rounding import Rounding
from gnnguard_audit.pool.workers import reproducible
from gnnguard_audit.settings.runtime import Runtime
from gnnguard_audit.settings.spec import read_spec
from gnnguard_audit.tasks.probes import MAIN
from gnnguard_audit.verification.results import Results

# As shares of the distance to the nearest other twin: what rounding may do, and what still marks one run.
ROUNDING, SAME_RUN = 0.02, 0.5


@dataclass(frozen=True)
class _Member:
    number: int  # in the line-up
    group: str
    row: int


def retrain(bundle: Bundle, path: Path, count: int, device: str, results: Results) -> None:
    twins = list(_twins(bundle))
    if not twins:
        raise AuditError(bundle.name, "no verdict rests on twins in it", "Leave out --retrain.")
    # Not seeded: an auditor who knew the sample could forge the others.
    sample = sorted(random.SystemRandom().sample(twins, min(count, len(twins))), key=lambda m: m.number)
    spec = replace(read_spec(path), seed=bundle.index.seed)
    with tempfile.TemporaryDirectory(prefix="gnnguard-") as folder:
        runtime = Runtime(cache=Path(folder), workers=1, device=device)
        # The report holds any record, and the expert may lack the salt that an audit checks it with.
        request = replace(Request.of(spec, path.name, path.resolve().parent), record=None)
        with closing(Audit(request, runtime)) as audit:
            case, recorded = audit.open(), bundle.index.hashes
            found, settings = dict(audit.report.hashes), audit.report.settings
            # The owner may withhold the seed from the other side's expert.
            if withheld := case.target.seed is None and found["settings"] != recorded.get("settings"):
                found["settings"] = digest({**settings, "target": {**settings["target"], "seed_given": True}})
            if others := [name for name in {**recorded, **found} if found.get(name) != recorded.get(name)]:
                cause = f"it is not of this audit: it has other hashes for {', '.join(others)}"
                raise AuditError(path.name, cause, "Ask the auditor for the spec and its files as they were.")
            results.add(path.name, True, f"It has the report's hashes for {', '.join(recorded)}.")
            references = ReferenceAnswers(case, spec.ownership)
            replays = [case.twins.replay] if case.twins and "replay" in bundle.used and not withheld else []
            if withheld:
                results.add("replay", None, "It needs the owner's seed.")
            jobs = [
                references.plan.victim,
                *replays,
                *(references.plan.twins(m.number, m.number + 1)[0] for m in sample),
            ]
            with reproducible():
                answers = references.answers(jobs, inside=True)
                members = [_Member(0, "target", 0), *[_Member(0, "replay", 0)] * len(replays), *sample]
                for place, member in enumerate(members):
                    own = {name: values[place] for name, values in answers.items() if name != HIDDEN}
                    made = _as_recorded(own, bundle.group(member.group), member.row, references.rounding)
                    _compare(member, made, bundle, twins[0], results)


def _as_recorded(exact: Tensors, group: Tensors, row: int, rounding: Rounding) -> Tensors:
    """The exact answers, each moved by up to half a step towards its recorded multiple of that step.

    To round the exact ones instead would make a whole step of any small difference at the edge of one.
    """
    made = {}
    for name, values in exact.items():
        made[name] = values
        if name in group and group[name].shape[1:] == values.shape:
            recorded, rounded = (
                rounding.rounded({name: side})[name] for side in (group[name][row].to(values), values)
            )
            half_step = (rounded - values).nan_to_num().abs().max()
            made[name] = values + (recorded - values).clamp(-half_step, half_step)
    return made


def _twins(bundle: Bundle) -> Iterator[_Member]:
    """Only those that the verdicts were recomputed from: others would thin out the sample."""
    for name, group in bundle.used.items():
        if bounds := re.fullmatch(r"twins-(\d+)-(\d+)", name):
            numbers = range(*map(int, bounds.groups()))
            if any(values.shape[:1] != (len(numbers),) for values in group.values()):
                raise AuditError(bundle.name, f"{name} does not hold that many twins", ASK_AGAIN)
            yield from (_Member(number, name, row) for row, number in enumerate(numbers))


def _compare(member: _Member, made: Tensors, bundle: Bundle, first: _Member, results: Results) -> None:
    """On each probe that a suspect was asked."""
    group, peers = bundle.group(member.group), bundle.group(first.group)
    own = member.row if member.group == first.group else None
    probes = {MAIN, *bundle.group("sent")} & {*made, *peers}
    worst = max(_gap(made.get(name), group.get(name), member.row, peers.get(name), own) for name in probes)
    name, done = (
        f"twin {member.number}" if member.number else member.group,
        "Asked again" if member.group == "target" else "Trained again",
    )
    if worst <= ROUNDING:
        results.add(name, True, f"{done}, it gives the bundle's answers.")
        return
    detail = f"{done}, it does not give the bundle's answers."
    if worst < SAME_RUN:
        detail += (
            f" They are {worst:.0%} as far off as the nearest twin's, as other hardware or libraries can"
            " cause: try the versions and the device that the report names."
        )
    results.add(name, False, detail)


def _gap(
    made: Tensor | None, recorded: Tensor | None, row: int, peers: Tensor | None, own: int | None
) -> float:
    if (
        made is None
        or recorded is None
        or peers is None
        or not made.shape == recorded.shape[1:] == peers.shape[1:]
    ):
        return torch.inf
    if torch.allclose(made, recorded[row].to(made), rtol=1e-4, atol=1e-5, equal_nan=True):
        return 0.0
    spacing = [float((peer - made).norm()) for place, peer in enumerate(peers) if place != own]
    nearest = min((distance for distance in spacing if 0 < distance < torch.inf), default=0.0)
    return float(((recorded[row] - made).norm() / nearest).nan_to_num(torch.inf, torch.inf))
