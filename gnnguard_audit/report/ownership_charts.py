"""The pictures of the ownership page."""

from collections.abc import Sequence

import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes

from gnnguard_audit.findings.ownership import OwnershipFinding, UniverifierResult
from gnnguard_audit.report.charts import BLUE, GREY, INK, RED, chart

DOTS = 100  # in a row: more would only add weight to the page


def lineup(findings: Sequence[OwnershipFinding]) -> Markup:
    """A row for each suspect: the target among its twins, each row on its own scale."""
    rows = [(finding.suspect, finding.lineup) for finding in findings if finding.lineup]

    def draw(axes: Axes) -> None:
        for row, (_, result) in enumerate(rows):
            twins = np.array(result.twin_scores, dtype=float)
            twins = np.sort(twins[np.isfinite(twins)])
            if len(twins) > DOTS:
                twins = twins[np.linspace(0, len(twins) - 1, DOTS).astype(int)]
            scores = np.append(twins, result.target_score)
            if np.isfinite(scores).all():
                scores = (scores - scores.min()) / (np.ptp(scores) or 1)
                heights = row + np.random.default_rng(0).uniform(-0.22, 0.22, len(twins))
                axes.plot(scores[:-1], heights, ".", color=GREY, markersize=4, markeredgewidth=0)
                axes.plot(scores[-1], row, "D", color=INK, markersize=7, markeredgecolor="white")
        axes.plot([], [], "D", color=INK, label="the target")
        axes.plot([], [], ".", color=GREY, label="its twins")
        axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2, borderaxespad=0, handletextpad=0)
        axes.set_yticks(range(len(rows)), [name if len(name) <= 18 else f"{name[:17]}…" for name, _ in rows])
        axes.set_xticks([0.13, 0.87], ["less like the suspect", "more like it →"])
        axes.set(xlim=(-0.04, 1.04), ylim=(len(rows) - 0.5, -0.5))
        axes.tick_params(length=0)
        axes.spines["left"].set_visible(False)

    return chart(draw, "The line-up: where the target stands among its twins", 0.7 + 0.3 * len(rows))


def scores(result: UniverifierResult) -> Markup:
    def draw(axes: Axes) -> None:
        edges = np.linspace(0, 1, 26)
        for values, label, colour, line in (
            (result.independent_scores, "independents", BLUE, "--"),
            (result.pirate_scores, "pirates", RED, "-"),
        ):
            counts = np.histogram(values, edges)[0]
            axes.stairs(counts, edges, fill=True, color=colour, alpha=0.2)
            axes.stairs(counts, edges, color=colour, linestyle=line, label=label)
        axes.axvline(result.threshold, color=INK, linestyle=":", label="threshold")
        axes.plot(
            result.score, 0, "^", color=INK, markersize=10, clip_on=False, zorder=5, label="this suspect"
        )
        axes.set(xlabel="Univerifier score", ylabel="held-out models", xlim=(-0.02, 1.02))
        axes.locator_params(axis="y", integer=True)
        _legend(axes)

    return chart(draw, "The suspect's Univerifier score among held-out pirates and independents", 2.1)


def curves(result: UniverifierResult) -> Markup:
    def draw(axes: Axes) -> None:
        thresholds = np.linspace(0, 1, 101)
        robustness = (np.array(result.pirate_scores) >= thresholds[:, None]).mean(1)
        uniqueness = (np.array(result.independent_scores) < thresholds[:, None]).mean(1)
        axes.plot(thresholds, robustness, color=RED, label="robustness")
        axes.plot(thresholds, uniqueness, "--", color=BLUE, label="uniqueness")
        lower = np.minimum(robustness, uniqueness)
        axes.fill_between(thresholds, lower, color=GREY, alpha=0.2, linewidth=0, label="ARUC")
        axes.set(xlabel="threshold", ylabel="share judged rightly", xlim=(0, 1), ylim=(0, 1.03))
        _legend(axes)

    return chart(draw, "Robustness and uniqueness as the threshold goes from 0 to 1", 2.1)


def _legend(axes: Axes) -> None:
    axes.legend(loc="lower center", bbox_to_anchor=(0.46, 1), ncols=4, columnspacing=1, handlelength=1.4)
