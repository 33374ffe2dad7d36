"""Adds ``--algorithm ASGDRO`` to a checkout's ``examples/run_expt.py``, and runs it in this process."""

import math
import os
import sys
from collections.abc import Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

from asgdro_plugin.data.wilds.folders import check_folder
from asgdro_plugin.data.wilds.package import import_wilds
from asgdro_plugin.data.wilds.recipes import RECIPES, UNPUBLISHED_RHO
from asgdro_plugin.errors import UserError, first_line
from asgdro_plugin.hparams import checked
from asgdro_plugin.hub import import_transformers

NAME = "ASGDRO"


def find_examples(wilds_dir: Path | None) -> Path:
    named = wilds_dir or os.environ.get("WILDS_DIR")
    places = [Path(named).expanduser()] if named else [Path.cwd(), Path.home() / "wilds"]
    for place in places:
        if (place / "examples" / "run_expt.py").is_file():
            return (place / "examples").resolve()
    raise UserError(
        f"There is no examples/run_expt.py in {' or '.join(map(str, places))}. The wilds package leaves its "
        "trainer out, so name a checkout of p-lambda/wilds with --wilds_dir or WILDS_DIR."
    )


def run_expt(wilds_dir: Path | None, options: Mapping[str, Any], arguments: Sequence[str]) -> None:
    """``options`` are the step's hyperparameters; ``arguments`` go to the host's own parser."""
    examples = find_examples(wilds_dir)
    checked(options, remedy="Correct the flag.")
    import_transformers()
    import_wilds()
    from asgdro_plugin.data.wilds import repairs

    repairs.supply_adamw()
    repairs.allow_numpy_scores_in_checkpoints()
    sys.path.insert(0, str(examples))  # Its modules have bare names, such as `utils`.
    trainer: Any = import_module("run_expt")
    trainer.supported.algorithms.append(NAME)
    defaults = import_module("configs.algorithm").algorithm_defaults
    defaults[NAME] = dict(defaults["groupDRO"])
    hosts_populate, hosts_initialize = trainer.populate_defaults, trainer.initialize_algorithm

    def populate_defaults(config: Any) -> Any:
        try:
            config = hosts_populate(config)
        except (AssertionError, ValueError) as error:
            raise UserError(f"{first_line(error)}.") from None
        _complete(config, options)
        return config

    def initialize_algorithm(config: Any, datasets: Any, train_grouper: Any, **more: Any) -> Any:
        if config.algorithm != NAME:
            return hosts_initialize(config, datasets, train_grouper, **more)
        return build_algorithm(config, datasets["train"], train_grouper)

    trainer.populate_defaults, trainer.initialize_algorithm = populate_defaults, initialize_algorithm
    sys.argv = [str(examples / "run_expt.py"), *arguments]
    trainer.main()


def _complete(config: Any, options: Mapping[str, Any]) -> None:
    """Check the set-up before the host writes anything, and add our options, which it then logs."""
    recipe = RECIPES.get(config.dataset)
    if recipe and not config.download and config.version in (None, recipe.version):
        check_folder(recipe, Path(config.root_dir))
    if config.algorithm != NAME:
        if options:
            raise UserError(f"--{next(iter(options))} is for --algorithm {NAME} only. Remove it.")
        return
    if config.unlabeled_split:
        raise UserError(f"{NAME} does not use unlabeled data. Remove --unlabeled_split.")
    vars(config).update({"rho": recipe.rho if recipe else UNPUBLISHED_RHO, **options})


def build_algorithm(config: Any, train: Mapping[str, Any], grouper: Any) -> Any:
    from asgdro_plugin.hosts.wilds.algorithm import Adapter

    sizes = grouper.metadata_to_group(train["dataset"].metadata_array).bincount(minlength=grouper.n_groups)
    seen = int(sizes.count_nonzero())
    if config.train_loader == "group" and config.distinct_groups and config.n_groups_per_batch > seen:
        raise UserError(
            f"--n_groups_per_batch is {config.n_groups_per_batch}, but training has only {seen} groups. "
            "Lower it, or pass --distinct_groups false."
        )
    names = ("rho", "adjustment", "adaptive", "perturbation", "micro_batch", "batch_size")
    values = {name: value for name, value in vars(config).items() if name in names}
    settings = checked({**values, "groupdro_eta": config.group_dro_step_size}, remedy="Correct the flag.")
    initializer = import_module("algorithms.initializer")
    n_outputs = initializer.infer_d_out(train["dataset"], config)
    base = import_module("algorithms.single_model_algorithm").SingleModelAlgorithm
    return type(NAME, (Adapter, base), {})(
        settings,
        sizes,
        config=config,
        model=import_module("models.initializer").initialize_model(config, n_outputs),
        grouper=grouper,
        loss=initializer.initialize_loss(config.loss_function, config),
        metric=initializer.algo_log_metrics[config.algo_log_metric],
        n_train_steps=math.ceil(len(train["loader"]) / config.gradient_accumulation_steps) * config.n_epochs,
    )
