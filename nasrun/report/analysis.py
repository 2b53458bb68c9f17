"""What a search's table of results shows."""

import json
import zipfile
from pathlib import Path
from typing import Any

import pandas as pd

from nasrun.result import SCORED, failure_cause

_BINS = 5


def pareto_front(trained: pd.DataFrame) -> pd.DataFrame:
    """Return the trials that no smaller or equal one beats, smallest first."""
    ordered = trained.sort_values(["m:n_parameters", "objective"], ascending=[True, False])
    return ordered[~(ordered.objective <= ordered.objective.cummax().shift())]


def importances(trials: pd.DataFrame) -> pd.Series:
    """Return the share of the variance in rank that each choice explains by itself.

    That is ω² of a one-way analysis of variance, which is near 0 for a choice that does nothing,
    however many options it has.
    """
    decisions = pd.DataFrame(trials["p:arch_seq"].map(json.loads).tolist(), trials.index)
    searched = (
        trials.filter(regex="^p:").drop(columns="p:arch_seq").rename(columns=lambda name: name[2:])
    )
    ranks = trials.objective.rank()
    total, shares = ((ranks - ranks.mean()) ** 2).sum(), {}
    for name, values in decisions.add_prefix("decision ").join(searched).items():
        if values.dtype.kind in "if" and name in searched and values.nunique() > _BINS:
            values = pd.qcut(values, _BINS, labels=False, duplicates="drop")
        groups = ranks.groupby(values, dropna=False)
        if total and 1 < groups.ngroups < len(ranks):
            within = ((ranks - groups.transform("mean")) ** 2).sum()
            noise = within / (len(ranks) - groups.ngroups)
            shares[name] = max(0, (total - within - (groups.ngroups - 1) * noise) / (total + noise))
    return pd.Series(shares, dtype=float).sort_values(ascending=False)


def failures_by_cause(trials: pd.DataFrame) -> list[dict[str, Any]]:
    """Return each kind of failure with its count and an example, the most frequent first."""
    failed = trials[~trials["m:status"].isin(SCORED)]
    cause = failed["m:status"].combine(failed["m:error"], failure_cause)
    causes = [
        {"status": rows["m:status"].iloc[0], "count": len(rows), "error": rows["m:error"].iloc[0]}
        for _, rows in failed.groupby(cause)
    ]
    return sorted(causes, key=lambda each: -each["count"])


def network_of(model: Path) -> tuple[dict[str, str], list[tuple[str, str]]]:
    """Return a label for each layer of a saved model, and the edges, without loading it."""
    with zipfile.ZipFile(model) as archive:
        layers = json.loads(archive.read("config.json"))["config"]["layers"]
    labels, edges = {}, []
    for layer in layers:
        options = layer["config"]
        shown = [options.get(name) for name in ("batch_shape", "units", "filters", "activation")]
        details = [each[1:] if type(each) is list else each for each in shown]
        words = [
            str(each) for each in details if each not in (None, "linear") and type(each) is not dict
        ]
        labels[layer["name"]] = " ".join([layer["class_name"].removesuffix("Layer"), *words])
        edges += [(source, layer["name"]) for source in _sources(layer["inbound_nodes"])]
    return labels, edges


def _sources(node: Any) -> list[str]:
    if isinstance(node, dict):
        return [node["keras_history"][0]] if "keras_history" in node else _sources([*node.values()])
    return [name for each in node for name in _sources(each)] if isinstance(node, list) else []
