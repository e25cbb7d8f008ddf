"""Rows as tables. Accuracies are stored from 0 to 1, and shown in percent, as in the papers.

A row has an "experiment", a "method", a "seed" and a "config". It may have a "search", a "refit",
and the "paper"'s figure, which only a row at the paper's scale and on its data is given.
"""

import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

Record = dict[str, Any]


def grouped(rows: Sequence[Record], *fields: str) -> list[list[Record]]:
    """Return the rows that agree on `fields`, in order of first appearance."""
    groups: dict[tuple[Any, ...], list[Record]] = {}
    for row in rows:
        groups.setdefault(tuple(row[field] for field in fields), []).append(row)
    return list(groups.values())


def ranked(row: Record) -> list[Record]:
    """Return the row's scored trials with distinct configs, best first."""
    trials = row["search"]["trials"] if "search" in row else []
    distinct = {str(trial["config"]): trial for trial in trials if trial["score"] is not None}
    return sorted(distinct.values(), key=lambda trial: -trial["score"])


def winner(row: Record) -> Record | None:
    """Return the best config of the row's search."""
    return next((trial["config"] for trial in ranked(row)), None)


def figures(row: Record) -> dict[str, float]:
    """Return those of a row's figures that it has."""
    found = {"validation": 100 * trials[0]["score"]} if (trials := ranked(row)) else {}
    if (seconds := row.get("search", {}).get("seconds")) is not None:
        found["search_seconds"] = seconds
    if "refit" in row:
        found |= {"test": 100 * row["refit"]["test"], "refit_seconds": row["refit"]["seconds"]}
    return found


def line(row: Record) -> str:
    """Return a row as one line of progress."""
    shown = ", ".join(f"{name} {value:.2f}" for name, value in figures(row).items())
    head = f"{row['experiment']} | {row['method']} | seed {row['seed']}"
    return f"{head} | {shown or 'not run'} | {_words(row['config'])}"


def comparison(rows: Sequence[Record]) -> list[Record]:
    """Return each method's figures on each experiment, with their spread over the seeds."""
    entries = []
    for group in grouped(rows, "experiment", "method"):
        first, by_seed = group[0], [figures(row) for row in group]
        search = first.get("search", {})
        trials = [trial for row in group for trial in row.get("search", {}).get("trials", [])]
        entry = {
            "experiment": first["experiment"],
            "method": first["method"],
            "algorithm": search.get("algorithm"),
            "population": search.get("population"),
            "trials": len(search.get("trials", [])),
            "failed": sum(trial["score"] is None for trial in trials),
            "seeds": [row["seed"] for row in group],
            "paper": first.get("paper"),
        }
        for name in "validation", "test", "search_seconds", "refit_seconds":
            entry[name] = _spread([found[name] for found in by_seed if name in found])
        baselines = [row["refit"]["baseline"] for row in group if "refit" in row]
        entry["commonest_class"] = round(100 * baselines[0], 2) if baselines else None
        best = max(group, key=lambda row: figures(row).get("validation", 0))
        entries.append(entry | {"config": _words(best["config"])})
    return entries


def _spread(values: Sequence[float]) -> Record | None:
    if not values:
        return None
    return {
        "mean": round(statistics.fmean(values), 2),
        "sd": round(statistics.stdev(values), 2) if len(values) > 1 else None,
        "values": [round(value, 2) for value in values],
    }


def readable(entries: Sequence[Record]) -> list[Record]:
    """Return the comparison with one plain value in each cell."""

    def cells(entry: Record) -> Record:
        def part(name: str, statistic: str) -> float | None:
            return entry[name] and entry[name][statistic]

        return {
            **{name: entry[name] for name in ("experiment", "method", "trials", "failed")},
            "seeds": len(entry["seeds"]),
            "validation %": part("validation", "mean"),
            "validation sd": part("validation", "sd"),
            "test %": part("test", "mean"),
            "test sd": part("test", "sd"),
            "paper %": entry["paper"],
            "search s": part("search_seconds", "mean"),
            "refit s": part("refit_seconds", "mean"),
            "best config": entry["config"],
        }

    return [cells(entry) for entry in entries]


def top_four(rows: Sequence[Record]) -> list[Record]:
    """Return the four best distinct configs of each search."""
    return [
        {
            **{name: row[name] for name in ("experiment", "method", "seed")},
            "rank": rank,
            "validation %": round(100 * trial["score"], 2),
            "config": _words(trial["config"]),
        }
        for row in rows
        for rank, trial in enumerate(ranked(row)[:4], 1)
    ]


def write(stem: Path, title: str, lines: Sequence[Record]) -> None:
    """Write a CSV file, and a Markdown file with a table for each experiment."""
    if not lines:
        return
    pd.DataFrame(lines).to_csv(stem.with_suffix(".csv"), index=False)
    page = [f"# {title}"]
    for group in grouped(lines, "experiment"):
        names = [n for n in group[0] if n != "experiment" and any(g[n] is not None for g in group)]
        table = [names, ["---"] * len(names), *([_cell(g[n]) for n in names] for g in group)]
        page += ["", f"## {group[0]['experiment']}", ""]
        page += [f"| {' | '.join(cells)} |" for cells in table]
    stem.with_suffix(".md").write_text("\n".join(page) + "\n", encoding="utf-8")


def _cell(value: Any) -> str:
    return "" if value is None else f"{value:.2f}" if isinstance(value, float) else str(value)


def _words(config: Mapping[str, Any] | None) -> str:
    return " ".join(
        f"{name}={value:.4g}" if isinstance(value, float) else f"{name}={value}"
        for name, value in (config or {}).items()
    )
