"""What a benchmark measured, as Markdown tables and as a chart."""

import statistics
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tools.bench.engines import ENGINES, is_peer
from tools.bench.worker import Measurement


@dataclass
class Results:
    engines: Sequence[str]
    threads: Sequence[int]
    workloads: list[str] = field(default_factory=list)
    best: dict[tuple[str, str, int], Measurement] = field(default_factory=dict)
    """By workload, engine and threads. An engine that failed has no entry."""
    compile_seconds: dict[tuple[str, str], float] = field(default_factory=dict)

    def add(self, workload: str, engine: str, threads: int, new: Measurement) -> None:
        old = self.best.get((workload, engine, threads), new)
        self.best[workload, engine, threads] = Measurement(
            min(old.seconds, new.seconds),
            min(old.startup_seconds, new.startup_seconds),
            min(old.memory_bytes, new.memory_bytes),
        )

    def is_far_behind(self, workload: str, engine: str, threads: int) -> bool:
        """Whether more turns are a waste, as no noise could hide that much."""
        found = (self.best.get((workload, name, threads)) for name in self.engines)
        fastest = min(best.seconds for best in found if best)
        return is_peer(engine) and self.best[workload, engine, threads].seconds > 3 * fastest

    def speedup(self, workload: str, threads: int) -> float | None:
        """Of the first of tecc's engines over the fastest peer."""
        found = {name: self.best.get((workload, name, threads)) for name in self.engines}
        peers = [best.seconds for name, best in found.items() if best and is_peer(name)]
        own = next((best for name, best in found.items() if not is_peer(name)), None)
        return min(peers) / own.seconds if peers and own else None


def three_digits(value: float) -> str:
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---", *["--:"] * (len(header) - 1)], *rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def cells(
    results: Results, workload: str, threads: int, value: Callable[[Measurement], float]
) -> list[str]:
    found = (results.best.get((workload, name, threads)) for name in results.engines)
    return [three_digits(value(best)) if best else "-" for best in found]


def time_table(results: Results, threads: int) -> str:
    rows, speedups = [], []
    for workload in results.workloads:
        times = cells(results, workload, threads, lambda best: best.seconds * 1e3)
        if speedup := results.speedup(workload, threads):
            speedups.append(speedup)
        rows.append([workload, *times, f"{speedup:.2f}" if speedup else "-"])
    if speedups:
        mean = statistics.geometric_mean(speedups)
        rows.append(["Geometric mean", *[""] * len(results.engines), f"{mean:.2f}"])
        rows.append(["Worst", *[""] * len(results.engines), f"{min(speedups):.2f}"])
    titles = [ENGINES[name].title for name in results.engines]
    return table([f"ms, {threads} thread{'s' * (threads > 1)}", *titles, "Speed-up"], rows)


def footprint_table(results: Results) -> str:
    rows = []
    for workload in results.workloads:
        threads = results.threads[-1]
        memory = cells(results, workload, threads, lambda best: best.memory_bytes / 1e6)
        startup = cells(results, workload, threads, lambda best: best.startup_seconds * 1e3)
        seconds = results.compile_seconds.get((workload, "tecc"))
        compiling = f"{seconds:.0f}" if seconds else "-"
        rows.append([workload, " / ".join(memory), " / ".join(startup), compiling])
    titles = " / ".join(ENGINES[name].title for name in results.engines)
    return table([titles, "Memory, MB", "First result, ms", "tecc-compile, s"], rows)


def draw_chart(results: Results, path: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "tecc"})
    workloads = sorted(
        results.workloads, key=lambda name: results.speedup(name, results.threads[0]) or 0
    )
    figure = Figure(figsize=(7.5, 1.2 + 0.28 * len(workloads)), layout="constrained")
    axes = figure.subplots()
    height = 0.8 / len(results.threads)
    for number, threads in enumerate(results.threads):
        places = [row + 0.4 - (number + 0.5) * height for row in range(len(workloads))]
        speedups = [results.speedup(name, threads) or 0 for name in workloads]
        axes.barh(places, speedups, height, label=f"{threads} thread{'s' * (threads > 1)}")
    axes.axvline(1, color="black", linewidth=1)
    axes.set_yticks(range(len(workloads)), workloads)
    axes.set_xlabel("Time of the fastest other engine / time of tecc")
    axes.margins(y=0.01)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower right", frameon=False)
    figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)
