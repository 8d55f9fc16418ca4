"""Writes race.py's results as JSON and as Markdown tables."""

import statistics
from pathlib import Path

from results import Models, markdown, number, save

TIMES = {"resident_ms": "One run and a wait", "back_to_back_ms": "Back to back"}


def speed_up(engines: dict[str, dict], key: str) -> float | None:
    """Returns litecl's speed-up over the faster of torch's modes that ran."""
    theirs = [x[key] for name, x in engines.items() if name != "litecl" and key in x]
    return min(theirs) / engines["litecl"][key] if theirs and key in engines["litecl"] else None


def is_sound(engines: dict[str, dict]) -> bool:
    return all(x.get("within_bound") for x in engines.values())


def _summary(models: Models) -> dict:
    ratios = {key: {name: speed_up(x, key) for name, x in models.items()} for key in TIMES}
    sound = all(map(is_sound, models.values()))
    means = {k: statistics.geometric_mean(x.values()) for k, x in ratios.items() if sound and all(x.values())}
    return {"models": models, "speed_up": ratios, "geometric_mean_speed_up": means}


def time_cell(result: dict, key: str) -> str:
    return "failed" if "failure" in result else f"{result[key]:.3f}" + " WRONG" * (not result["within_bound"])


def _table(part: dict, key: str) -> str:
    names = list(next(iter(part["models"].values())))
    rows = [["Model", *(f"{name} ms" for name in names), "Speed-up", "litecl error"]]
    rows.append(["---"] * len(rows[0]))
    for model, engines in part["models"].items():
        times = [time_cell(engines[name], key) for name in names]
        error = number(engines["litecl"].get("error"), ".0e")
        rows.append([model, *times, number(part["speed_up"][key][model]), error])
    label = f"Geometric mean of {len(part['models'])}"
    return markdown(
        [*rows, [label, *[""] * len(names), number(part["geometric_mean_speed_up"].get(key)), ""]]
    )


def write(by_precision: dict[str, Models], output: Path) -> str:
    """Returns the tables."""
    parts = {precision: _summary(models) for precision, models in by_precision.items()}
    devices = {x["litecl"].get("device") for models in by_precision.values() for x in models.values()}
    hardware = ", ".join(sorted(devices - {None}))
    text = "\n".join(
        f"{title}: {hardware}, {precision}\n\n{_table(part, key)}"
        for precision, part in parts.items()
        for key, title in TIMES.items()
    )
    save({"hardware": hardware, "precisions": parts}, text, output)
    return text
