"""Several models' scores on one table. Each reads it in its own way, and rows are matched by their lines."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from pathlib import Path
from typing import Any

import numpy as np

from coverfold.cli.labelled import Labelled
from coverfold.cli.rows import map_rows, require_rows
from coverfold.cli.table_model import TableModel
from coverfold.compute.arrays import Array
from coverfold.evaluation.comparison import Comparison, about, common_score, rank, require_one_measure
from coverfold.evaluation.entries import ModelEntry
from coverfold.evaluation.means import Panel
from coverfold.evaluation.rules import LOG, unit_of


def load_models(paths: Sequence[Path], jobs: int) -> dict[str, TableModel]:
    """By the names that the user gave."""
    if len(set(paths)) < max(len(paths), 2):
        raise ValueError("give two or more different model files, and then the table")
    models = {str(path): TableModel.load(path, jobs) for path in paths}
    responses = {name: " ".join(model.response.names) for name, model in models.items()}
    if len(set(responses.values())) > 1:
        listed = "; ".join(f"{name} has {columns}" for name, columns in responses.items())
        raise ValueError(f"the models must have the same --response, but {listed}")
    return models


def compare_on_table(
    tables: Mapping[str, Labelled],
    score: str | None,
    level: float,
    client: Any,
    advance: Callable[[int], None],
) -> tuple[Comparison, Counter[str]]:
    """The comparison on the rows that every model answers, and why the others were skipped."""
    trials = {name: _first_entry(labelled, level) for name, labelled in tables.items()}
    score, found = common_score(trials, score), {}
    for name, labelled in tables.items():
        with about(name):
            found[name], skipped = _read(labelled, score, level, client, advance)
    lines = reduce(np.intersect1d, (own["line"] for own in found.values()))
    # Every model reads every line, so the last one's account of them is as good as any.
    skipped += Counter({"not answered by every model": len(found[name]["line"]) - len(lines)})
    require_rows(len(lines), skipped, labelled.file)
    shared = {name: np.isin(own["line"], lines) for name, own in found.items()}

    def each(key: str) -> dict[str, Array]:
        return {name: own[key][shared[name]] for name, own in found.items() if key in own}

    if score == LOG:
        require_one_measure(each("measure").values())
    panel = Panel(*(next(iter(each(key).values()), None) for key in ("groups", "times")))
    unit = unit_of(score, trials[name].subject.ruler.units)
    return rank(each("score"), panel, score, unit, each("covered")), skipped


def _first_entry(labelled: Labelled, level: float) -> ModelEntry:
    """The model on the first rows that it answers, which show what it can be scored by."""
    skipped = Counter[str]()
    for rows in labelled.chunks():
        skipped += rows.skipped
        if len(rows):
            break
    require_rows(len(rows), skipped, labelled.file)
    return _entry(labelled.model, level, (labelled.arguments(rows), rows.points(labelled.model.response)))


def _entry(model: TableModel, level: float, task: tuple[Any, Array]) -> ModelEntry:
    return ModelEntry.of(model.estimator, *task, level, model.response.layout.is_place)


def _read(
    labelled: Labelled, score: str, level: float, client: Any, advance: Callable[[int], None]
) -> tuple[dict[str, Array], Counter[str]]:
    """A few numbers for each row that the model answers."""

    def tasks() -> Any:
        for rows in labelled.chunks():
            rows.need_cells(labelled.time)
            yield rows, (labelled.arguments(rows), rows.points(labelled.model.response))

    parts, skipped = [], Counter[str]()
    for rows, part in map_rows(partial(_score, labelled.model, score, level), tasks(), client):
        panel = Panel.read(None, len(rows), rows.values(labelled.groups), rows.values(labelled.time))
        part |= {"line": rows.chunk.lines[rows.kept], **vars(panel)}
        parts.append({key: values for key, values in part.items() if values is not None})
        skipped += rows.skipped
        advance(len(rows.chunk))
    return {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}, skipped


def _score(model: TableModel, score: str, level: float, task: tuple[Any, Array]) -> dict[str, Any]:
    entry = _entry(model, level, task)
    return {"covered": entry.covered(), "score": entry.scores(score), "measure": entry.measures}
