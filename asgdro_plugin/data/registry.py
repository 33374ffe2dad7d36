"""Every data set that the runner knows by name, with its default hyperparameters."""

from pathlib import Path

from asgdro_plugin.data.benchmarks import specs as benchmarks
from asgdro_plugin.data.own.columns import Columns
from asgdro_plugin.data.own.specs import spec_for
from asgdro_plugin.data.spec import DatasetSpec
from asgdro_plugin.data.wilds.recipes import ONLY_IN_RUN_EXPT, RECIPES
from asgdro_plugin.errors import UserError, match_name
from asgdro_plugin.hparams import Choice, fixed, one_of, power_of_ten, power_of_two

# The spaces of domain data sets are DomainBed's, so that the same flags give the same draws.
_ANY_DOMAINS = {
    **fixed(data_augmentation=True, class_balanced=False, nonlinear_classifier=False, freeze_bn=False),
    "resnet_dropout": one_of(0.0, 0.0, 0.1, 0.5),
}
_SMALL_IMAGES = {
    **_ANY_DOMAINS,
    "lr": power_of_ten(1e-3, -4.5, -2.5),
    "weight_decay": Choice(0.0),
    "batch_size": power_of_two(64, 3, 9),
}
_LARGE_IMAGES = {
    **_ANY_DOMAINS,
    **fixed(resnet18=False, resnet50_augmix=True),
    "lr": power_of_ten(5e-5, -5, -3.5),
    "weight_decay": power_of_ten(0.0, -6, -2),
    "batch_size": power_of_two(32, 3, 5.5),
}


def _image_domains(
    name: str, folder: str, environments: str, freq: int = 300, **space: Choice
) -> DatasetSpec:
    return DatasetSpec(
        name,
        "asgdro_plugin.data.domain_folders:load",
        {**_LARGE_IMAGES, **space},
        environments=tuple(environments.split()),
        folder=folder,
        checker="asgdro_plugin.data.domain_layout:locate",
        checkpoint_freq=freq,
    )


_SPECS = [
    DatasetSpec(
        "ColoredDigits",
        "asgdro_plugin.data.digits:load_colored",
        {
            **fixed(backbone="small_cnn", batch_size=64, weight_decay=0.0, epochs=25),
            "lr": power_of_ten(1e-3, -3.5, -2),
        },
    ),
    DatasetSpec(
        "DebugDigits",
        "asgdro_plugin.data.digits:load_rotated",
        {**_SMALL_IMAGES, "backbone": Choice("small_cnn")},
        environments=("0", "15", "30"),
        steps=301,
    ),
    _image_domains("VLCS", "VLCS", "C L S V"),
    _image_domains("PACS", "PACS", "A C P S"),
    _image_domains("OfficeHome", "office_home", "A C P R"),
    _image_domains("TerraIncognita", "terra_incognita", "L100 L38 L43 L46"),
    _image_domains(
        "DomainNet",
        "domain_net",
        "clip info paint quick real sketch",
        1000,
        batch_size=power_of_two(32, 3, 5),
    ),
]
_SPECS += [*benchmarks.SPECS, *(recipe.as_dataset() for recipe in RECIPES.values())]
DATASETS = {spec.name: spec for spec in _SPECS}


def find_dataset(name: str, columns: Columns | None = None) -> DatasetSpec:
    """A known name comes first, so a folder called PACS must be written ./PACS."""
    name = "MetaShift1" if name.lower() == "metashift" else name
    path = Path(name).expanduser()
    if name.strip().lower() not in map(str.lower, [*DATASETS, *ONLY_IN_RUN_EXPT]):
        if name and path.exists():
            return spec_for(
                path.resolve() if path.is_dir() else path.parent.resolve() / path.name, columns or Columns()
            )
        if path.suffix or path.name != name:
            raise UserError(f"There is no table or folder at {name}. Check the path.")
    if task := ONLY_IN_RUN_EXPT.get(name.lower()):
        raise UserError(
            f"{name.lower()} is {task}, which our runner does not train. Use WILDS' own trainer: "
            f"asgdro wilds run_expt --dataset {name.lower()} --algorithm ASGDRO --root_dir DATA"
        )
    return DATASETS[match_name("data set", name, DATASETS)]
