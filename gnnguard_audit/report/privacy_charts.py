"""The pictures of privacy.html."""

from collections.abc import Sequence

import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter

from gnnguard_audit.findings.privacy import Alignment, Group, Membership, Memorization, Mitigation
from gnnguard_audit.report.charts import BLUE, GREEN, GREY, INK, RED, chart

PERCENT = FuncFormatter(lambda value, _: f"{100 * value:g}%")


def scores(found: Memorization) -> Markup:
    def draw(axes: Axes) -> None:
        edges = np.linspace(-1, 1, len(found.histogram) + 1)
        axes.stairs(
            np.divide(found.histogram, sum(found.histogram)),
            edges,
            fill=True,
            color=BLUE,
            alpha=0.6,
            label="trained on",
        )
        if found.floor_histogram:
            floor = np.divide(found.floor_histogram, sum(found.floor_histogram))
            axes.stairs(floor, edges, color=INK, linestyle="--", label="noise alone")
        axes.margins(y=0.2)
        axes.axvline(0.5, color=RED)
        axes.text(0.52, 0.95, "memorized →", color=RED, va="top", transform=axes.get_xaxis_transform())
        axes.set(xlabel="probability that the label gains from being trained on", xlim=(-1, 1))
        axes.yaxis.set_major_formatter(PERCENT)
        axes.legend(loc="upper left")

    return chart(draw, "Memorization scores beside their noise floor")


def groups(rows: Sequence[Group]) -> Markup:
    def draw(axes: Axes) -> None:
        places, rates = np.arange(len(rows)), [row.memorized for row in rows]
        axes.hlines(places, [rate.low for rate in rates], [rate.high for rate in rates], color=BLUE)
        axes.plot([rate.rate for rate in rates], places, "o", color=BLUE, clip_on=False)
        axes.set_yticks(places, [f"{row.name}  (n = {row.memorized.total:,})" for row in rows])
        axes.set(xlabel="memorized", ylabel=rows[0].by, xlim=(0, None), ylim=(len(rows) - 0.5, -0.5))
        axes.xaxis.set_major_formatter(PERCENT)

    return chart(draw, f"The memorization rate by {rows[0].by}", max(1.5, 0.7 + 0.2 * len(rows)))


def roc(found: Membership) -> Markup:
    def draw(axes: Axes) -> None:
        assert found.chosen is not None
        assert found.control is not None
        least = found.chosen.roc[0][0]
        for number, attack in enumerate(other for other in found.attacks if other != found.chosen):
            label = None if number else "other attacks"
            axes.plot(*zip(*attack.roc, strict=True), color=GREY, linewidth=0.7, label=label)
        axes.plot(*zip(*found.control.roc, strict=True), "--", color=GREEN, label="without the model")
        axes.plot(*zip(*found.chosen.roc, strict=True), color=RED, linewidth=2, label="the chosen attack")
        axes.plot([least, 1], [least, 1], ":", color=INK, label="guessing")
        axes.set(xscale="log", yscale="log", xlim=(least, 1), ylim=(least, 1.05))
        axes.set(xlabel="non-members wrongly named", ylabel="members found")
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter(PERCENT)
            axis.set_minor_formatter("")
        axes.legend(loc="lower right", fontsize=8)

    return chart(draw, "ROC curves of the attacks, on logarithmic axes")


def alignments(stages: Sequence[Alignment]) -> Markup:
    def draw(axes: Axes) -> None:
        for name, label, style, colour in (
            ("target", "with the labels", "o-", BLUE),
            ("graph", "with the graph", "s-", RED),
            ("graph_centred", "with the graph, centred", "^--", GREEN),
        ):
            if None not in (values := [getattr(stage, name) for stage in stages]):
                axes.plot(values, style, color=colour, label=label)
        axes.set_xticks(range(len(stages)), ["end" if s.step is None else str(s.step) for s in stages])
        axes.set(xlabel="optimizer steps", ylabel="alignment", ylim=(min(0, axes.get_ylim()[0]), 1))
        axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, fontsize=8)

    return chart(draw, "Alignments of the tangent kernel over training")


def mitigations(rows: Sequence[Mitigation]) -> Markup:
    def draw(axes: Axes) -> None:
        for row, marker, colour in zip(rows, "os^D", (INK, BLUE, RED, GREEN), strict=False):
            if row.performance and row.memorized:
                axes.plot(
                    row.memorized.rate,
                    row.performance.value,
                    marker,
                    color=colour,
                    label=row.name,
                    clip_on=False,
                )
                axes.hlines(row.performance.value, row.memorized.low, row.memorized.high, color=colour)
                axes.vlines(row.memorized.rate, row.performance.low, row.performance.high, color=colour)
        axes.set(xlabel="memorized", ylabel=rows[0].metric, xlim=(0, None))
        axes.xaxis.set_major_formatter(PERCENT)
        axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, fontsize=8)

    return chart(draw, "Each recipe's performance against its memorization rate")
