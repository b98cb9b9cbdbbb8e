"""The owner's seed among a script's arguments."""

import re
from collections.abc import Iterable, Sequence

from gnnguard_audit.findings.texts import LEAST_HIDDEN

SEED = "{seed}"
_FLAG = (
    r"(?i)(?:^|[ .+])-*(?:(?:random|manual|torch|rng|global)[-_]?)?(?:seed|random[-_]state)[ =](\d+)(?= |$)"
)


def seed_in(args: Sequence[str]) -> int | None:
    """As in `--seed 7` or `seed=7`. Of two such flags the last one holds."""
    found = re.findall(_FLAG, " ".join(args))
    return int(found[-1]) if found and int(found[-1]) < 2**64 else None


def with_placeholder(args: Sequence[str], seed: int | None) -> tuple[str, ...]:
    """A short seed stays, since its digits may mean something else."""
    if seed is None or seed < LEAST_HIDDEN:
        return tuple(args)
    return tuple(re.sub(rf"(?<!\d){seed}(?!\d)", SEED, argument) for argument in args)


def without_long_numbers(text: str, args: Iterable[str]) -> str:
    """Any of them may be a seed, or lead to one. A round number is a size."""
    for number in re.findall(r"(?<![\d.])[1-9]\d{5,}(?<!000)(?!\d)", " ".join(args)):
        text = re.sub(rf"(?<!\d){number}(?!\d)", "<seed>", text)
    return text
