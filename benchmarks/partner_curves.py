"""Draws the bundled grounder's accuracy against the masked ratio, before and after TIE, for the manual.

It scores a run on a masked referring set, writes the figure, and prints the table that stands beside it:

    masking-bench build clevr-implicit --regions referent,partner,others --ratios 0.25,0.5,0.75,1 --blocks 8 \\
        --sample 100 --out masked-pairs
    python benchmarks/partner_curves.py masked-pairs
"""

import argparse
from collections.abc import Mapping
from pathlib import Path

from tie_models.scoreboard.curves import PARTNER, REFERENT
from tie_models.scoreboard.engine import run_evaluation
from tie_models.scoreboard.measures.records import Curves
from tie_models.scoreboard.options import ScoringOptions
from vl_common.outputs.documents import Table, markdown_table
from vl_common.outputs.figures import MARKERS, PALETTE, figure_bytes, new_figure
from vl_common.outputs.text import interval_text

FIGURE = Path(__file__).parents[1] / "docs/figures/partner-curves.png"


def picture(grounders: Mapping[str, Curves]) -> bytes:
    """Draw a panel for each grounder, with a curve and its 95% band for each region. Return it as a PNG."""
    with new_figure(4.2 * len(grounders), 3.8) as figure:
        (panels,) = figure.subplots(1, len(grounders), sharey=True, squeeze=False)
        for axes, (name, curves) in zip(panels, grounders.items(), strict=True):
            for (region, points), color, marker in zip(curves["regions"].items(), PALETTE, MARKERS, strict=False):
                ratios = [100 * point["ratio"] for point in points]
                mean, low, high = ([point[part] for point in points] for part in ("mean", "low", "high"))
                axes.plot(ratios, mean, f"{marker}-", color=color, markersize=4, label=region)
                axes.fill_between(ratios, low, high, color=color, alpha=0.15, linewidth=0)
            axes.set(title=name, xlabel="Masked ratio (%)", xticks=ratios, ylim=(0, 102))
        panels[0].set_ylabel("Accuracy (%)")
        panels[0].legend(title="Masked region", frameon=False, loc="lower left")
    return figure_bytes(figure, "png")


def table(grounders: Mapping[str, Curves]) -> Table:
    """Tabulate each grounder's accuracy, the extra cost of masking each object of the pair, and the verdict."""
    rows = [
        [
            name,
            interval_text(curves["regions"][PARTNER][0]),
            *(interval_text(curves["costs"][region], signed=True) for region in (REFERENT, PARTNER)),
            "yes" if curves["costs"][PARTNER]["beats"] else "no clear sign",
        ]
        for name, curves in grounders.items()
    ]
    costs = ["Extra cost of the referent", "Extra cost of the partner"]
    return Table(["Grounder", "Unmasked", *costs, "Needs the partner"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("masked", help="a masked set with the regions referent, partner and others")
    parser.add_argument("--model", help="a training run; by default the bundled one")
    parser.add_argument("--figure", type=Path, default=FIGURE)
    parser.add_argument("--out", help="a folder that also gets the answers and the whole report")
    given = parser.parse_args()
    curves = run_evaluation(given.masked, given.model, ScoringOptions(), out=given.out, overwrite=True).results.curves
    given.figure.write_bytes(picture(curves))
    print(markdown_table(table(curves)))


if __name__ == "__main__":
    main()
