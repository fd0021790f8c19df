"""A paper's methods paragraph. It states what this run did, and nothing else."""

from collections.abc import Iterator

from fedtab.errors import counted
from fedtab.report.wording import Summary, listed, makeup, named, percent, training_sites
from fedtab.tasks import TASKS

_NETWORK = "a neural network with a linear path and piecewise-linear terms for numeric columns"
_MODELS = {
    "auto": _NETWORK,
    "network": _NETWORK,
    "trees": "gradient-boosted trees",
    "mlp": "a multilayer perceptron",
    "linear": "a linear model",
}
_INTERVALS = {
    "accuracy": "Wilson's method for proportions",
    "auroc": "DeLong's variance on the logit scale for AUROC",
    "calibration_intercept": "Wald's method for the calibration slope and the intercept (slope "
    "fixed at 1)",
    "rmse": "the delta method on the log scale for errors",
    "c_index": "the U-statistic's variance on the logit scale for the C-index",
}


def methods(summary: Summary) -> str:
    steps = _model(summary), _rows(summary), _scoring(summary), _protection(summary)
    return " ".join(sentence for step in steps for sentence in step)


def _model(summary: Summary) -> Iterator[str]:
    config, versions, label = summary["config"], summary["versions"], named(summary["label"])
    model = _MODELS.get(config["model"], f"a custom neural network, {named(config['model'])},")
    if (trees := summary.get("trees")) and config["model"] == "auto":
        model = f"a blend of gradient-boosted trees and {model}"
    aim = f"{label} ({counted(len(summary['classes']), 'class', 'classes')})"
    if survival := summary["survival"]:
        aim = f"the time ({label}) to {named(survival['event'])}"
    elif not summary["classes"]:
        aim = label
    software = (("fedtab", "fedtab"), ("Flower", "flwr"), ("Keras", "keras"))
    used = listed([f"{name} {versions[key]}" for name, key in software if key in versions])
    yield (
        f"We trained {model} to predict {aim} from {counted(summary['data']['columns'], 'column')}"
        f", by federated learning at {counted(len(_members(summary)), 'site')}"
        f"{f', using {used}' if used else ''}. No table left its site."
    )
    if trees:
        yield (
            "Each tree's splits were proposed by one site, and its leaves were set from all sites' "
            f"sums of gradients and Hessians. {makeup(trees)}"
        )
    if survival:
        yield (
            "Hazards were proportional, and constant within each of "
            f"{counted(len(survival['cuts']), 'interval')} (a piecewise-exponential likelihood)."
        )
    if earlier := summary.get("retraining"):
        yield "Training started from an earlier model."
        yield (
            "Some test rows may have trained that model."
            if earlier["warnings"]
            else "Rows that had trained it were kept out of the test."
        )
    yield "Numbers were standardised, and missing ones were set to the mean."
    yield f"The training plan was: {summary['plan']}; seed {config['seed']}."
    if summary["history"]["validation"]:
        yield (
            f"Of {counted(summary['rounds'], 'round')}, round {summary['best_round']:,} was kept, "
            "for its loss on validation rows that were held back from training."
        )
    if weights := config.get("class-weights"):
        yield f"Classes were weighted in the loss ({weights}), which biases the probabilities."
    if summary["threshold"] is not None:
        yield f"A row was called positive from a probability of {percent(summary['threshold'])}."


def _rows(summary: Summary) -> Iterator[str]:
    config, sites = summary["config"], _members(summary).values()
    if summary["privacy"]:
        yield "Test rows were chosen by a hash of each row or person, or by a Split column."
        return
    how = {
        "time": f"those with {named(config['split-column'])} from {config['test-from']} on",
        "column": "those that the sites had marked",
        "seed": "drawn at random within each site, stratified by outcome",
    }
    ways = [words for way, words in how.items() if any(s["split"] == way for s in sites)]
    yield (
        f"Development used {sum(site['train_rows'] for site in sites):,} rows."
        + (f" Test rows were {' or, elsewhere, '.join(ways)}." if ways else "")
    )
    if any(site["train_people"] for site in sites):
        yield "Intervals allow for the several rows of one person."
    if left_out := sum(sum(one.values()) for one in summary["data"]["rows_left_out"].values()):
        yield f"Left out: {counted(left_out, 'row')}."


def _scoring(summary: Summary) -> Iterator[str]:
    if headline := summary["headline"]:
        about = "about " if summary["privacy"] and headline["source"] == "test" else ""
        source = {"test": "test", "server": "coordinator's"}.get(headline["source"], "validation")
        yield f"Performance was measured on {about}{headline['rows']:,} {source} rows."
    if ways := [way for name, way in _INTERVALS.items() if name in summary["estimates"]]:
        yield f"Metrics came from sums over the sites, and 95% intervals from {listed(ways)}."
    if "c_index" in summary["estimates"]:
        yield (
            "Harrell's C was computed over pairs within and between sites, from counts in bands of "
            f"time and risk, and calibration was assessed at {summary['survival']['horizon']:g}."
        )
    if outside := summary["outside"]:
        rows = sum(site["rows"] for site in outside["sites"].values())
        yield (
            f"External validation used {counted(rows, 'row')} of "
            f"{listed([named(name) for name in outside['sites']])}, which took no part in "
            "preprocessing, training or model selection."
        )
    if columns := dict.fromkeys(named(line["column"]) for line in summary["subgroups"]):
        yield f"Subgroups were by {listed([*columns])}, without correction for their number."
    if joining := summary["joining"]:
        rare = ", with classes that a site rarely or never had counted toward their overall share"
        yield (
            "The model was compared with one that each site trained alone, by paired differences "
            f"in {TASKS[summary['task']].loss_name} on the test rows"
            f"{rare if joining['gain'] != joining['own_cases']['gain'] else ''}."
        )


def _protection(summary: Summary) -> Iterator[str]:
    if summary["secure_aggregation"]:
        yield "The coordinator received model updates only as masked sums (secure aggregation)."
        if summary.get("trees"):
            yield "The trees' splits were not masked."
    if privacy := summary["privacy"]:
        yield (
            f"The run was differentially private for each {privacy['unit']}, with epsilon "
            f"{privacy['epsilon']:g} and delta {privacy['delta']:g}."
        )
        yield "Intervals cover that noise alone."
        if summary["study"]["drawn_from_rows"]:
            yield "Column bounds and categories were drawn from the data, outside that guarantee."
    else:
        yield f"Table cells of fewer than {summary['min_count']} people were suppressed."
        yield "Differential privacy was not used."


def _members(summary: Summary) -> dict[str, Summary]:
    return {name: site for name, site in training_sites(summary).items() if site["rounds"]}
