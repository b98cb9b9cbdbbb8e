"""Which seeds a stranger may well have used too."""

import re
from datetime import date, datetime, timedelta

LEAST_SECRET = 100_000
# The audit trains the recipe from each of these.
COMMONEST = (0, 1, 2, 3, 7, 42, 123, 1234, 1337, 12345, 123456, 1234567)
# The seeds of tutorials, papers and habit.
USUAL = (
    *COMMONEST,
    *(4, 5, 10, 11, 13, 17, 21, 41, 43, 99, 100, 101, 111, 666, 777, 999, 1000, 1024, 1111, 3407),
    *range(2018, 2031),
)
_LONG = (
    *(10086, 12306, 31337, 65535, 65537, 114514, 1314520, 5201314, 271828, 314159, 2718281, 3141592),
    *(8675309, 19260817, 27182818, 31415926, 314159265),
    *(998244353, 1000000007, 0xC0FFEE, 0xDEADBEEF, 0xCAFEBABE, 2**31 - 1, 2**32 - 1),
)
_RUNS = ("0123456789" * 3, "9876543210" * 3)
_DATES = {
    6: ("%y%m%d", "%d%m%y", "%m%d%y", "%Y%m"),
    8: ("%Y%m%d", "%d%m%Y", "%m%d%Y"),
    10: ("%Y%m%d%H",),
    12: ("%Y%m%d%H%M",),
    14: ("%Y%m%d%H%M%S",),
}


def is_guessable(seed: int) -> bool:
    """Torch's CPU generator reads only the lowest 32 bits of a seed, so those count on their own too."""
    return any(
        number < LEAST_SECRET or number in _LONG or _is_pattern(number) or _is_date(str(number))
        for number in {seed, seed % 2**32}
    )


def searched_seeds(year: int) -> list[int]:
    """Those beyond the usual ones that a target's weights are searched for."""
    first = date(2015, 1, 1)
    days = (first + timedelta(day) for day in range((date(year + 1, 1, 1) - first).days))
    runs = (int(run[start : start + size]) for run in _RUNS for start in range(10) for size in range(4, 11))
    repeats = (int(part * times) for part in (*"123456789", "42", "123") for times in range(2, 10))
    rounded = (*(2**power for power in range(32)), *(d * 10**p for d in range(1, 10) for p in range(3, 9)))
    seeds = {*range(3000), *(int(f"{day:%Y%m%d}") for day in days), *runs, *repeats, *rounded, *_LONG}
    return sorted({seed % 2**32 for seed in seeds} - {*USUAL})


def named_seeds(source: str) -> set[int]:
    """The guessable numbers on the lines of a script or a settings file that speak of a seed."""
    lines = re.findall(r"(?im)^.*seed.*$", source)
    numbers = (
        int(text) for line in lines for text in re.findall(r"(?<![\w.])\d[\d_]{0,18}(?<!_)(?![\w.])", line)
    )
    return set(filter(is_guessable, numbers))


def _is_pattern(number: int) -> bool:
    """A run such as 1234567, a repeat such as 424242, a round number, or a power of two."""
    digits = str(number)
    return (
        any(digits in run for run in _RUNS)
        or bool(re.fullmatch(r"(\d{1,4})\1+|\d{1,2}0+", digits))
        or number.bit_count() == 1
    )


def _is_date(digits: str) -> bool:
    digits = digits.zfill(8) if len(digits) == 7 else digits  # a day or a month of one digit comes first
    for form in _DATES.get(len(digits), ()):
        try:
            day = datetime.strptime(digits, form)
        except ValueError:
            continue
        if 1900 <= day.year < 2100 and f"{day:{form}}" == digits:
            return True
    return False
