"""The registry entry for a path, with defaults meant to work untuned."""

from pathlib import Path

from asgdro_plugin.data.domain_layout import subfolders
from asgdro_plugin.data.own.columns import Columns
from asgdro_plugin.data.spec import DatasetSpec
from asgdro_plugin.errors import UserError
from asgdro_plugin.hparams import fixed, power_of_ten

_LOADERS = "asgdro_plugin.data.own.loading"
_IMAGES = {
    **fixed(backbone="resnet18.a1_in1k", image_size=224, optimizer="adamw", weight_decay=0.01),
    **fixed(scheduler="cosine", warmup_steps=10, batch_size=32),
    "lr": power_of_ten(2e-3, -4, -2.5),  # These weights fine-tune slowly at usual rates.
}
_TEXT = {
    **fixed(backbone="distilbert/distilbert-base-uncased", max_token_length=256, optimizer="adamw"),
    **fixed(weight_decay=0.01, scheduler="linear", max_grad_norm=1.0, batch_size=16, epochs=3),
    "lr": power_of_ten(3e-5, -5, -4),
}


def spec_for(path: Path, columns: Columns) -> DatasetSpec:
    if path.is_file():
        is_text = columns.kind_of(path) == "text"
        space = _TEXT if is_text else {**_IMAGES, **fixed(epochs=10)}
        return DatasetSpec(
            str(path), f"{_LOADERS}:load_table", space, groupby=(), min_steps=100 if is_text else 300
        )
    domains = subfolders(path)
    if len(domains) < 2 or not all(subfolders(path / domain) for domain in domains):
        odd = next(
            (f"{path / name} has no class folders" for name in domains if not subfolders(path / name)), None
        )
        raise UserError(
            f"A folder must be laid out as {path}/<domain>/<class>/<image>, with two domains or more, but "
            f"{odd or f'it has {len(domains)}'}. For other layouts, list the images in a table."
        )
    if {name.lower() for name in domains} <= {
        "train",
        "training",
        "val",
        "valid",
        "validation",
        "dev",
        "test",
    }:
        raise UserError(
            f"The folders in {path} ({', '.join(domains)}) are splits, not domains. "
            "List the images in a table with the columns path, label, group and split."
        )
    space = {**_IMAGES, **fixed(batch_size=16)}
    return DatasetSpec(str(path), f"{_LOADERS}:load_folder", space, environments=tuple(domains), steps=1001)
