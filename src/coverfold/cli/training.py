"""Reading the rows that a model learns from, and fitting it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import coverfold as cf
from coverfold.cli.members import Ensemble, member_dimension
from coverfold.cli.options import NOTHING_NAMED, Method, Reading, Variables
from coverfold.cli.rows import Rows, require_rows
from coverfold.cli.table_model import TableModel
from coverfold.compute.arrays import Array
from coverfold.compute.outcomes import attempt
from coverfold.inputs.cells import CATEGORY
from coverfold.io.columns import Column, spelt_as
from coverfold.io.netcdf import NETCDF_SUFFIXES
from coverfold.io.response import ResponseFormat, predictions_of
from coverfold.io.table import Chunk, Table


def fit_table(
    file: Path, variables: Variables, method: Method, reading: Reading, seed: int, jobs: int
) -> tuple[TableModel, Table, Rows]:
    """The model, with the table and the rows that it was fitted on."""
    response, covariates = variables.response_format(), variables.covariate_columns()
    predictions = predictions_of(response, method.predicted) if method.predicted else None
    if not covariates and not predictions and not method.members:
        raise ValueError(
            "give --covariates, the columns to predict from, or --predicted for saved predictions"
        )
    names = tuple(column.name for column in covariates)
    groups, strata, time = (
        name and spelt_as(name, names) for name in (method.groups, method.strata, method.time)
    )
    others = [*(predictions.columns if predictions else ()), *covariates, *([Column(time)] if time else [])]
    others += [Column(name, CATEGORY) for name in (groups, strata) if name]

    predicted, wanted = method.predicted, [*response.names, *(column.name for column in others)]
    if ensemble := _ensemble(file, response, method, reading, wanted):
        own = ensemble.columns(response)
        others, predicted = others + own, tuple(column.name for column in own)

    table, rows = read_training(file, response, others, reading)
    if ensemble:
        ensemble, rows = ensemble.read(rows.chunk, response)
        rows.need_points(response)
        rows.need_members()
    elif method.weights:
        raise ValueError("--weights are those of members, so it needs --members or --member-id")
    elif predictions:
        rows.need_points(predictions, "no prediction")
    for name in [groups, strata, time, *(names if method.method == "partition" else ())]:
        rows.need_cells(name)
    require_rows(len(rows), rows.skipped, file)
    fingerprint = rows.fingerprint([*response.names, *names])
    if time:
        rows.sort_by(time)

    gapped = tuple(name for name in names if rows.values(name).isna().any())
    model = TableModel(
        estimator=None,
        response=response,
        columns=rows.learnt(table.columns, [*names, strata]),
        covariates=names,
        options=reading.options().to_remember(),
        gapped=gapped,
        predicted=predicted,
        strata=strata,
        groups=groups,
        fingerprint=fingerprint,
        ensemble=ensemble,
    )
    first, named = model.question(rows)
    if groups:
        named["groups"] = rows.values(groups)
    common = {"periodic": periods_of(covariates), "random_state": seed, "n_jobs": jobs}
    learner = _learner(response.stated_manifold, method, **common)
    estimator = rows.result_of(attempt(partial(learner, first, rows.points(response), **named)))
    return replace(model, estimator=estimator), table, rows


def of_trajectories(variables: Variables, method: Method) -> tuple[Variables, Method]:
    """The options that `--estimate` stands for."""
    from coverfold.io.trajectories import ESTIMATE, TRUTH

    given: dict[str, Any] = {
        "--response": variables.response,
        "--predicted": method.predicted,
        "--method": method.method,
        "--members": method.members or method.member_id,
        "--quaternion-order": variables.quaternion_order,
        "--euler": variables.euler,
    }
    if named := [option for option, value in given.items() if value]:
        raise ValueError(f"{named[0]} does not apply to --estimate, whose files have a fixed format")
    manifold = "pose" if variables.manifold == NOTHING_NAMED.manifold else variables.manifold
    variables = replace(variables, manifold=manifold, response=TRUTH, quaternion_order="xyzw")
    return variables, replace(method, predicted=ESTIMATE)


def read_training(
    file: Path, response: ResponseFormat, others: Sequence[Column], reading: Reading
) -> tuple[Table, Rows]:
    """The table, whose columns are now learnt, and its rows that have a response."""
    if both := [column.name for column in others if column.name in response.names]:
        raise ValueError(f"{both[0]!r} is in --response, so it cannot also serve to predict it")
    table = Table(file, [*response.columns, *others], reading.options())

    def responses(chunk: Chunk) -> tuple[Array, Array]:
        found = response.read(chunk)
        return found.used, response.manifold.embed(found.points)

    rows = Rows(table.learn(responses))
    rows.need_points(response)
    return table, rows


def periods_of(covariates: Sequence[Column]) -> dict[str, float] | None:
    """An estimator's `periodic`."""
    return {column.name: column.period for column in covariates if column.period} or None


def _ensemble(
    file: Path, response: ResponseFormat, method: Method, reading: Reading, wanted: list[str]
) -> Ensemble | None:
    """How the table holds members, if it does. `wanted` are the columns that options have named."""
    if method.members and len(method.members) != len(response.names):
        raise ValueError(f"--members needs a pattern for each of --response: {' '.join(response.names)}")
    may_have_members = method.predicted and file.suffix.lower() in NETCDF_SUFFIXES
    if not (method.members or method.member_id or may_have_members):
        return None
    table = Table(file, wanted, replace(reading, missing=()).options())
    member = None if method.members else method.member_id or member_dimension(table)
    if not (method.members or member):
        return None
    case = tuple(spelt_as(name, wanted) for name in method.case)
    return Ensemble(method.members or method.predicted, method.weights, member, case).found_in(table, wanted)


def _learner(manifold: Any, method: Method, **common: Any) -> Callable[..., Any]:
    """What makes the estimator from a model's question and the responses."""
    if method.method == "partition":
        return cf.ConformalPartition(manifold, **common).fit
    split = method.split or ("ordered" if method.time else "blocks")
    if method.predicted or method.members:
        return partial(cf.conformalize, manifold, shape=method.shape or "density", split=split, **common)
    return cf.ConformalForest(manifold, effort=method.effort or "full", split=split, **common).fit
