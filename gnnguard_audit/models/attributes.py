"""Finding the attributes of the data that a model reads, so that queries carry them."""

from collections.abc import Callable
from dataclasses import replace

from gnnguard_audit.core.conversion import LABELS, LOADER_IDS
from gnnguard_audit.core.dataset import Dataset
from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.model import Model
from gnnguard_audit.models.binding.uncarried import UncarriedError
from gnnguard_audit.tasks.checks import as_loaded

TRIAL_ITEMS = 8


def with_what_is_read[Opened](
    dataset: Dataset, opener: Callable[[Dataset], Opened], model_of: Callable[[Opened], Model]
) -> tuple[Dataset, Opened]:
    """The data set with each attribute that the model reads, and the model as opened on it.

    That follows from the model's code and not from its weights, so it is the same for its twins.
    """
    while True:
        opened: Opened | None = None
        try:
            opened = opener(dataset)
            model_of(opened).ask(dataset.query(dataset.graph.items[:TRIAL_ITEMS]))
            return dataset, opened
        except AuditError as error:
            if (name := _wanted(error, dataset)) is None:
                if opened is None or isinstance(error.__cause__, UncarriedError):
                    raise
                return dataset, opened  # any other failure is for the work that meets it to report
        again = dataset.task.carrying(name).prepare(as_loaded(dataset.source))
        dataset = replace(again, in_order=dataset.in_order, tables=dataset.tables)


def _wanted(error: AuditError, dataset: Dataset) -> str | None:
    if isinstance(cause := error.__cause__, UncarriedError):
        name = cause.attribute
    else:  # a molecule's atomic numbers may go to a parameter that is called `x`
        name = "z" if "x" not in dataset.graph.tensors() or dataset.random_attributes else ""
    new = name in (*dataset.graph.schema.absent, LOADER_IDS) and name not in dataset.task.carried
    return name if new and not LABELS.fullmatch(name) else None
