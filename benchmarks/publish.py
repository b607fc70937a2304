"""Write the figures in benchmarks/results into docs/performance.md, and draw its chart."""

import json
import re
from pathlib import Path

from matplotlib.figure import Figure

HERE = Path(__file__).resolve().parent
PAGE = HERE.parent / "docs" / "performance.md"


def results(name):
    return json.loads((HERE / "results" / f"{name}.json").read_text())


def number(value):
    return "" if value is None else f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def table(header, rows):
    return "\n".join("| " + " | ".join(row) + " |" for row in [header, ["---"] * len(header), *rows])


def comparison(name):
    def cells(row):
        ours = f"{number(row['ours'])} {row['unit']}"
        if row["ratio"] is None:
            return [row["work"], ours, "", ""]
        peer = f"{row['peer'].partition(' (')[0]}: {number(row['peer_value'])}"
        return [row["work"], ours, peer, f"{number(row['ratio'])}×"]

    return table(["Work", "Ours", "Compared with", "Ratio"], map(cells, results(name)))


def operations():
    found = results("operations")
    sizes = [f"{int(rows):,} rows, ms" for rows in next(iter(found.values()))]
    return table(["Operation", *sizes], ([name, *map(number, times.values())] for name, times in found.items()))


def reading():
    def cells(name, small, large):
        figures = large["rows"], large["store_seconds"], large["store_peak_megabytes"], large["load_seconds"]
        return [name, *map(number, (small["median_microseconds"] / 1000, *figures))]

    header = ["Format", "1,000 × 20 body, ms", "Upload: rows", "Store, s", "Peak, MB", "Load, s"]
    return table(header, (cells(name, **sizes) for name, sizes in results("reading")["formats"].items()))


def report():
    fields = {"aggregates_ms": "Added to the fit, ms", "page_ms": "Drawing, ms", "page_bytes": "Page, bytes"}
    models = {name: row for name, row in results("report").items() if "page_ms" in row}
    return table(
        ["Model", *fields.values()], ([name, *(number(row[f]) for f in fields)] for name, row in models.items())
    )


def chart():
    servers = [row for row in results("serving") if row["unit"] == "requests/s" and not row["peer"].startswith("our ")]
    figure = Figure(figsize=(8, 10), layout="constrained")
    panels = {"Fitting": [row for row in results("fitting") if row["ratio"]], "Serving": servers}
    grid = figure.subplots(2, sharex=True, height_ratios=[len(rows) for rows in panels.values()])
    for axes, (title, rows) in zip(grid, panels.items(), strict=True):
        works, ratios = [row["work"] for row in rows], [row["ratio"] for row in rows]
        axes.barh(works, [ratio - 1 for ratio in ratios], left=1, color="#4878a8", height=0.6)
        for work, ratio in zip(works, ratios, strict=True):
            axes.text(1.08 * max(ratio, 1), work, f"{ratio:.1f}×", va="center")
        axes.set(xscale="log", xlim=(0.5, 130), ylim=(len(rows) - 0.4, -0.6))
        axes.set_title(title, loc="left")
        axes.spines[["top", "right"]].set_visible(False)
    ticks = [1, 2, 5, 10, 20, 50]
    grid[-1].set_xticks(ticks, [f"{tick}×" for tick in ticks])
    grid[-1].set_xlabel("Times faster than the fastest peer")
    figure.savefig(PAGE.parent / "images" / "speed.png", dpi=100)


def main():
    tables = {name: comparison(name) for name in ("fitting", "serving", "scale", "after_the_fit", "scoring")}
    tables |= {make.__name__: make() for make in (operations, reading, report)}
    marked = re.compile(r"<!-- (\w+) -->\n.*?<!-- end -->", re.DOTALL)
    PAGE.write_text(marked.sub(lambda at: f"<!-- {at[1]} -->\n{tables[at[1]]}\n<!-- end -->", PAGE.read_text()))
    chart()


if __name__ == "__main__":
    main()
