"""What each change to the poster's recipe costs and hides, on graphs of low homophily."""

from benchmarks.privacy.common import (
    AUTHORS,
    Row,
    audited,
    case_for,
    estimate,
    graph,
    percent,
    pool_for,
    saved,
    show,
    split,
)

CHANGES = ("rewiring", "early-stopping", "regularisation")


def measure(name: str) -> list[Row]:
    case = case_for(pool_for(split(graph(name), 0)), AUTHORS)
    return [
        {
            "Data": name,
            "Recipe": row.name,
            "Memorized %": percent(row.memorized),
            "Accuracy": estimate(row.performance),
            "Attack AUC": estimate(row.auc),
            "TPR at 1%": estimate(row.tpr_at_1pct_fpr),
        }
        for row in audited(case, mitigations=CHANGES, kernels=False).mitigations
    ]


def main() -> None:
    show(
        "Mitigations", (saved("mitigation", measure, name) for name in ("h0.00-r1", "h0.30-r1", "Wisconsin"))
    )
