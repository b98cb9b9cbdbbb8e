"""The errors that users see."""


class AuditError(Exception):
    """A problem that the user can mend: where it is, its cause and its remedy."""

    def __init__(self, where: object, cause: str, remedy: str) -> None:
        super().__init__(str(where), cause, remedy)
        self.where, self.cause, self.remedy = str(where), cause, remedy

    def __str__(self) -> str:
        return f"{self.where}: {self.cause.rstrip('.')}. {self.remedy}"


def describe(error: BaseException) -> str:
    """One line for an exception out of code that is not ours."""
    text = " ".join(str(error).split())
    return f"{type(error).__name__}: {text[:400]}" if text else type(error).__name__
