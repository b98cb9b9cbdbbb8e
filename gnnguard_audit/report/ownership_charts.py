"""The pictures of the ownership page."""

from collections.abc import Sequence

import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from scipy.special import expit

from gnnguard_audit.findings.ownership import OwnershipFinding, UniverifierResult
from gnnguard_audit.report.charts import BLUE, GREY, INK, RED, chart
from gnnguard_audit.report.suspects import standing

DOTS = 100  # in a row: more would only add weight to the page
EVEN_UP_TO = 3  # standard deviations. Past that the line-up's scale is logarithmic


def lineup(findings: Sequence[OwnershipFinding]) -> Markup:
    """A row for each suspect, all on one scale: the target among its twins."""
    rows = [(finding, placed) for finding in findings if (placed := standing(finding))]

    def draw(axes: Axes) -> None:
        for row, (finding, placed) in enumerate(rows):
            _dots(axes, placed.twins, row, color=GREY)
            axes.plot(placed.target, row, "D", color=INK, markersize=7, markeredgecolor="white")
            if finding.test == "weights" and placed.margin == "narrow":
                place, scales = (1, row - 0.33), axes.get_yaxis_transform()
                axes.annotate("decided by its weights", place, xycoords=scales, ha="right", size=7, color=RED)
        axes.plot([], [], "D", color=INK, label="the target")
        axes.plot([], [], ".", color=GREY, label="its twins")
        axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2, borderaxespad=0, handletextpad=0)
        scores = [score for _, placed in rows for score in (placed.target, *placed.twins)]
        low, high = min(-3.5, 1.1 * min(scores)), max(30, 1.4 * max(scores))
        ticks = [-3, 0, 3, *(10**power for power in range(1, int(np.log10(high)) + 1))]
        axes.set_xscale("symlog", linthresh=EVEN_UP_TO, linscale=0.45)
        axes.set_xticks(ticks + [30] * (high < 100))
        axes.xaxis.set_major_formatter("{x:,.0f}")
        axes.minorticks_off()
        axes.set(xlim=(low, high), xlabel="resemblance to the suspect (a typical twin has 0)")
        _rows(axes, [finding.suspect for finding, _ in rows])

    return chart(draw, "The line-up: how far the target stands from its twins", 0.85 + 0.22 * len(rows))


def scores(findings: Sequence[OwnershipFinding]) -> Markup:
    """The suspects share their threshold and their held-out models."""
    results = [(finding.suspect, finding.univerifier) for finding in findings if finding.univerifier]
    shared = results[0][1]

    def draw(axes: Axes) -> None:
        _dots(axes, shared.independent_log_odds, 0, color=BLUE)
        _dots(axes, shared.pirate_log_odds, 1, color=RED)
        axes.plot([result.log_odds for _, result in results], range(2, len(results) + 2), "^", color=INK)
        axes.axvline(shared.threshold_log_odds, color=INK, linestyle=":", label="threshold")
        axes.legend(loc="lower right", bbox_to_anchor=(1, 1), borderaxespad=0)
        axes.set(xlabel="the Univerifier's score, in log-odds")
        _rows(axes, ["honest trial models", "trial thefts", *(name for name, _ in results)])

    description = "The Univerifier's scores for the suspects, and for models known to be stolen or honest"
    return chart(draw, description, 1.3 + 0.2 * len(results))


def curves(result: UniverifierResult) -> Markup:
    def draw(axes: Axes) -> None:
        thresholds = np.linspace(0, 1, 101)
        robustness = (expit(result.pirate_log_odds) >= thresholds[:, None]).mean(1)
        uniqueness = (expit(result.independent_log_odds) < thresholds[:, None]).mean(1)
        axes.plot(thresholds, robustness, color=RED, label="robustness")
        axes.plot(thresholds, uniqueness, "--", color=BLUE, label="uniqueness")
        lower = np.minimum(robustness, uniqueness)
        axes.fill_between(thresholds, lower, color=GREY, alpha=0.2, linewidth=0, label="ARUC")
        axes.set(xlabel="threshold", ylabel="share judged rightly", xlim=(0, 1), ylim=(0, 1.03))
        axes.legend(loc="lower center", bbox_to_anchor=(0.46, 1), ncols=3, columnspacing=1, handlelength=1.4)

    return chart(draw, "Robustness and uniqueness as the threshold goes from 0 to 1", 2.1)


def _dots(axes: Axes, values: Sequence[float], row: int, color: str) -> None:
    shown = np.sort(np.array(values, dtype=float))
    if len(shown) > DOTS:
        shown = shown[np.linspace(0, len(shown) - 1, DOTS).astype(int)]
    heights = row + np.random.default_rng(0).uniform(-0.22, 0.22, len(shown))
    axes.plot(shown, heights, ".", color=color, markersize=4, markeredgewidth=0)


def _rows(axes: Axes, names: Sequence[str]) -> None:
    axes.set_yticks(range(len(names)), [name if len(name) <= 20 else f"{name[:19]}…" for name in names])
    axes.set(ylim=(len(names) - 0.5, -0.6))
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)
