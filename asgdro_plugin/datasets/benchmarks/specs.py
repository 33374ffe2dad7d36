"""The benchmarks' registry entries, with the paper's recipes, and where their files must be."""

from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from asgdro_plugin.config.distributions import fixed, one_of, power_of_ten
from asgdro_plugin.config.fields import Settings, hparam
from asgdro_plugin.data.inputs.images import Augmenting, backbone_normalisation
from asgdro_plugin.data.spec import DatasetSpec
from asgdro_plugin.datasets.wilds.recipes import RECIPES, RHO_GRID
from asgdro_plugin.errors import UserError

MNIST_FILES = {s: (f"{s}-images-idx3-ubyte", f"{s}-labels-idx1-ubyte") for s in ("train", "t10k")}
DOG_CONTEXTS = {
    "MetaShift1": ("cabinet", "bed"),
    "MetaShift2": ("bag", "box"),
    "MetaShift3": ("bench", "bike"),
    "MetaShift4": ("boat", "surfboard"),
}
MULTINLI_METADATA = "data/metadata_random.csv"
MULTINLI_FEATURES = tuple(
    f"glue_data/MNLI/cached_{part}_bert-base-uncased_128_mnli{ending}"
    for part, ending in [("train", ""), ("dev", ""), ("dev", "-mm")]
)
CUB_FOLDER, CUB_IMAGES = "CUB_200_2011", "images.txt"
CUB_BOXES, CUB_PARTS, CUB_LOCATIONS = "bounding_boxes.txt", "parts/parts.txt", "parts/part_locs.txt"


class Boxes(Settings):
    box_agreement: float = hparam(0.95, "How often the box agrees with the class", ge=0, le=1, is_tuned=False)


class Digits(Augmenting):
    cmnist_draw: Literal["authors", "labels_first"] = hparam(
        "authors", "The order in which CMNIST's flips are drawn", is_tuned=False
    )
    digit_jitter: float = hparam(0.0, "How far CMNIST's training digits are moved at random", ge=0, le=3)


def metashift_folders(name: str) -> list[tuple[str, str, str]]:
    """Each group's split, animal and context."""
    contexts = {"cat": ("sofa", "bed"), "dog": DOG_CONTEXTS[name]}
    training = [("train", animal, context) for animal in contexts for context in contexts[animal]]
    return [*training, ("test", "cat", "shelf"), ("test", "dog", "shelf")]


def _expected(spec: DatasetSpec) -> list[str]:
    if spec.name in DOG_CONTEXTS:
        return [f"{split}/{pet}/{pet}({context})" for split, pet, context in metashift_folders(spec.name)]
    if spec.name == "MultiNLI":
        return [MULTINLI_METADATA, *MULTINLI_FEATURES]
    return [*MNIST_FILES["train"], *(MNIST_FILES["t10k"] if spec.name != "CMNIST" else ())]


def locate(spec: DatasetSpec, data_dir: Path | None) -> Path:
    """The data set's folder, once it is known to hold all that is expected."""
    root = (data_dir or Path("DATA_DIR")) / (spec.folder or "")
    missing = [n for n in _expected(spec) if not ((root / n).exists() or (root / f"{n}.gz").exists())]
    if missing or data_dir is None:
        cause = "--data_dir is missing" if data_dir is None else f"{root} lacks {missing[0]}"
        files = ", ".join(_expected(spec))
        download = ", gzipped or not. --download fetches them" if "MNIST" in spec.name else ""
        raise UserError(f"{cause}. {spec.name} is expected in {root}, as {files}{download}.")
    return root


def locate_parts(data_dir: Path | None) -> Path:
    root, needed = (data_dir or Path("DATA_DIR")) / CUB_FOLDER, (CUB_BOXES, CUB_PARTS, CUB_LOCATIONS)
    root = root / CUB_FOLDER if (root / CUB_FOLDER).is_dir() else root  # Unpacking often doubles a folder.
    if (missing := [name for name in needed if not (root / name).is_file()]) or data_dir is None:
        cause = "--data_dir is missing" if data_dir is None else f"{root} lacks {missing[0]}"
        raise UserError(
            f"{cause}. WaterbirdsParts needs CUB-200-2011's {', '.join(needed)} in {root}. "
            "Unpack that archive beside Waterbirds; --download fetches Waterbirds alone."
        )
    return root


def check_parts(spec: DatasetSpec, data_dir: Path | None) -> None:
    _WATERBIRDS.check(data_dir)
    locate_parts(data_dir)


def _entry(
    name: str, loader: str, folder: str, rho: float, settings: type[Settings] = Settings, /, **recipe: Any
) -> DatasetSpec:
    perturbing, reweighting = {"rho": one_of(rho, *RHO_GRID)}, {"groupdro_eta": one_of(0.01, 0.01, 0.1)}
    recipes = {"ASAM": perturbing, "GroupDRO": reweighting, "ASGDRO": perturbing | reweighting}
    loader, checker = f"{__package__}.{loader}", f"{__name__}:locate"
    spec = DatasetSpec(name, loader, fixed(**recipe), recipes, settings, folder=folder, checker=checker)
    return replace(spec, steered=backbone_normalisation) if name in DOG_CONTEXTS else spec


_SGD = {"backbone": "resnet50.tv_in1k", "optimizer": "sgd", "lr": 1e-3, "weight_decay": 1e-4}
_SGD |= {"batch_size": 16}
_HCMNIST = {**_SGD, "backbone": "resnet18.tv_in1k", "batch_size": 128, "epochs": 20, "box_agreement": 0.95}
_BERT = {"backbone": "google-bert/bert-base-uncased", "optimizer": "adamw", "lr": 2e-5, "weight_decay": 0.0}
_BERT |= {"batch_size": 32, "epochs": 3, "scheduler": "linear", "max_grad_norm": 1.0}
_METASHIFT = {**_SGD, "epochs": 100, "image_size": 224}
_WATERBIRDS = RECIPES["waterbirds"].as_dataset()
_DIGITS = fixed(backbone="small_cnn", batch_size=64, weight_decay=0.0, epochs=25)
_DIGITS |= {"lr": power_of_ten(1e-3, -3.5, -2)}

SPECS = [
    DatasetSpec("ColoredDigits", f"{__package__}.digits:load_colored", _DIGITS),
    _entry("CMNIST", "mnist:load_cmnist", "MNIST/raw", 0.8, Digits, **_SGD, epochs=50),
    _entry("HCMNIST", "mnist:load_hcmnist", "MNIST/raw", 0.2, Boxes, **_HCMNIST),
    _entry("HCMNIST01", "mnist:load_hcmnist", "MNIST/raw", 0.2, Boxes, **_HCMNIST),
    *(_entry(name, "metashift:load", "MetaDatasetCatDog", 0.5, **_METASHIFT) for name in DOG_CONTEXTS),
    _entry("MultiNLI", "multinli:load", "multinli", 0.2, **_BERT),
    replace(
        _WATERBIRDS,
        name="WaterbirdsParts",
        loader=f"{__package__}.waterbirds_parts:load",
        checker=f"{__name__}:check_parts",
    ),
]
