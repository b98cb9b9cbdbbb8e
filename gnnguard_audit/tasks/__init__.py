"""One file a task: how it is queried, trained and scored."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gnnguard_audit.tasks.base import Task


def get_task(name: str) -> "Task":
    """The task `a-b` is the `TASK` of the file `a_b.py`."""
    return importlib.import_module(f"{__name__}.{name.replace('-', '_')}").TASK
