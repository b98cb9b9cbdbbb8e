"""Records that both audits use."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Check:
    name: str
    passed: bool | None  # None: it does not apply, or was not run
    detail: str  # whole sentences: what was seen and, on a failure, the remedy
    code: str = ""  # what `verify` compares, so it never changes. The name and the detail may be reworded


@dataclass(frozen=True)
class Rate:
    """A share, with its sample size and its two-sided 95% Clopper-Pearson interval."""

    count: int
    total: int
    rate: float
    low: float
    high: float

    @staticmethod
    def of(count: int, total: int) -> Rate:
        from scipy.special import betaincinv

        low = float(betaincinv(count, total - count + 1, 0.025)) if count else 0.0
        high = float(betaincinv(count + 1, total - count, 0.975)) if count < total else 1.0
        return Rate(count, total, count / total if total else 0.0, low, high)
