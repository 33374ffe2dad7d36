"""DomainBed's image sets, and our embedded one."""

from asgdro_plugin.config.distributions import Choice, fixed, one_of, power_of_ten, power_of_two
from asgdro_plugin.data.inputs.images import backbone_normalisation
from asgdro_plugin.data.spec import DatasetSpec, DomainScoring

# The spaces are DomainBed's, so that the same flags give the same draws.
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
_DIGITS = _SMALL_IMAGES | fixed(backbone="small_cnn")


def _entry(name: str, folder: str, domains: str, freq: int = 300, **space: Choice) -> DatasetSpec:
    return DatasetSpec(
        name,
        f"{__package__}.folders:load",
        _LARGE_IMAGES | space,
        settings=DomainScoring,
        environments=tuple(domains.split()),
        folder=folder,
        checkpoint_freq=freq,
        checker=f"{__package__}.layout:locate",
        steered=backbone_normalisation,
    )


def _of_mnist(name: str, loader: str, domains: str) -> DatasetSpec:
    return DatasetSpec(
        name,
        f"{__package__}.mnist:{loader}",
        _SMALL_IMAGES | fixed(backbone="mnist_cnn"),
        settings=DomainScoring,
        environments=tuple(domains.split()),
        folder="MNIST/raw",
        checker="asgdro_plugin.datasets.benchmarks.specs:locate",
    )


DRAWN_BY_SEED = ("ColoredMNIST", "RotatedMNIST")
"""In DomainBed these differ from run to run."""
_ROTATED = "asgdro_plugin.datasets.benchmarks.digits:load_rotated"
SPECS = [
    DatasetSpec(
        "DebugDigits", _ROTATED, _DIGITS, settings=DomainScoring, environments=("0", "15", "30"), steps=301
    ),
    _of_mnist("ColoredMNIST", "load_colored", "+90% +80% -90%"),
    _of_mnist("RotatedMNIST", "load_rotated", "0 15 30 45 60 75"),
    _entry("VLCS", "VLCS", "C L S V"),
    _entry("PACS", "PACS", "A C P S"),
    _entry("OfficeHome", "office_home", "A C P R"),
    _entry("TerraIncognita", "terra_incognita", "L100 L38 L43 L46"),
    _entry(
        "DomainNet",
        "domain_net",
        "clip info paint quick real sketch",
        1000,
        batch_size=power_of_two(32, 3, 5),
    ),
]
