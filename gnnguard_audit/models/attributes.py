"""Finding the attributes of the data that a model reads, so that queries carry them."""

from collections.abc import Callable
from contextlib import suppress

from gnnguard_audit.core.conversion import LABELS, LOADER_IDS
from gnnguard_audit.core.dataset import Dataset
from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.model import Model
from gnnguard_audit.models.binding.matrices import MatrixError
from gnnguard_audit.models.binding.uncarried import UncarriedError
from gnnguard_audit.models.readings import other_readings, prepared_again
from gnnguard_audit.tasks.checks import as_loaded

TRIAL_ITEMS = 8


def with_what_is_read[Opened](
    dataset: Dataset, opener: Callable[[Dataset], Opened], model_of: Callable[[Opened], Model]
) -> tuple[Dataset, Opened]:
    """The data set with each attribute that the model reads, and the model as opened on it.

    That follows from the model's code and not from its weights, so it is the same for its twins.
    If the model does not fit the data as it was read, the first other reading that it fits is taken.
    """
    failure = None
    try:
        carrying, opened, fits = _with_attributes(dataset, opener, model_of)
    except AuditError as error:
        failure, fits = error, False
    for reading in () if fits else other_readings(dataset):
        with suppress(AuditError):
            other, reopened, fits = _with_attributes(reading, opener, model_of)
            if fits:
                return other, reopened
    if failure:
        raise failure
    return carrying, opened  # any other failure is for the work that meets it to report


def _with_attributes[Opened](
    dataset: Dataset, opener: Callable[[Dataset], Opened], model_of: Callable[[Opened], Model]
) -> tuple[Dataset, Opened, bool]:
    """And whether the model fits the data."""
    while True:
        opened: Opened | None = None
        try:
            opened = opener(dataset)
            answers = model_of(opened).ask(dataset.query(dataset.graph.items[:TRIAL_ITEMS]))
            return dataset, opened, answers.shape[1] != dataset.every_class
        except AuditError as error:
            if (name := _wanted(error, dataset)) is None:
                if opened is None or isinstance(error.__cause__, UncarriedError | MatrixError):
                    raise
                return dataset, opened, False
        dataset = prepared_again(dataset, dataset.task.carrying(name), as_loaded(dataset.source))


def _wanted(error: AuditError, dataset: Dataset) -> str | None:
    if isinstance(cause := error.__cause__, UncarriedError):
        name = cause.attribute
    else:  # a molecule's atomic numbers may go to a parameter that is called `x`
        name = "z" if "x" not in dataset.graph.tensors() or dataset.random_attributes else ""
    new = name in (*dataset.graph.schema.absent, LOADER_IDS) and name not in dataset.task.carried
    return name if new and not LABELS.fullmatch(name) else None
