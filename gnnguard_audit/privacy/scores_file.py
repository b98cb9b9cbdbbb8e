"""Each candidate's scores. They name the members, so they stay out of reports and go to a private file."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.storage import write_atomically
from gnnguard_audit.privacy.design import Cohort

MARK = "attack_score"


def frame(cohort: Cohort, columns: Mapping[str, np.ndarray], attack: np.ndarray) -> pd.DataFrame:
    numbers = cohort.membership.numbers(cohort.dataset, cohort.labels.items)
    table = pd.DataFrame(
        {
            **dict(zip(cohort.membership.columns, numbers.T.numpy(), strict=False)),
            "member": cohort.member.numpy(),
            **{name: trait.numpy() for name, trait in cohort.traits.items()},
            **columns,
            MARK: attack,
        }
    )
    return table.rename(columns=lambda name: name.replace(" ", "_"))


def write(table: pd.DataFrame, path: Path) -> None:
    try:
        if path.exists():
            with path.open("rb") as file:
                if MARK.encode() not in file.readline():
                    raise AuditError(path, "it exists, and holds no scores", "Give `scores` another name.")
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, table.to_csv(index=False).encode())
    except OSError as error:
        cause = f"the scores cannot be written ({error.strerror})"
        raise AuditError(path, cause, "Give `scores` another path.") from error
