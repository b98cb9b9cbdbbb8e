"""One file a task: what can be a member of its training set, and how to train without some of them."""

import importlib

from gnnguard_audit.errors import AuditError
from gnnguard_audit.tasks.base import Task
from gnnguard_audit.tasks.membership.base import Membership


def get_membership(task: Task, kind: str | None = None) -> Membership:
    """The task `a-b` has the `MEMBERSHIPS` of the file `a_b.py`, of which the first is its default."""
    offered = importlib.import_module(f"{__name__}.{task.name.replace('-', '_')}").MEMBERSHIPS
    for membership in offered:
        if kind in (None, membership.kind):
            return membership
    cause = f"'{kind}' does not apply to {task.name}, where a member is a whole {offered[0].item}"
    raise AuditError("privacy.membership", cause, "Remove that key.")
