"""The host numbers each domain's classes separately, so a missing class folder shifts its labels."""

from typing import Any

from asgdro_plugin.errors import UserError, warn_once

_faults: dict[int, tuple[Any, str]] = {}
"""By the id of the hyperparameters, which are all that a data set and its algorithm share. They are held
too, so that the id is not used again."""


def note_class_folders(dataset: Any, hparams: Any) -> None:
    """Warn, since the algorithm may be the host's own."""
    _faults.pop(id(hparams), None)
    class_lists = {tuple(getattr(each, "classes", ())) for each in getattr(dataset, "datasets", ())}
    if len(class_lists) < 2 or not all(class_lists):
        return
    odd = set().union(*class_lists) - set.intersection(*map(set, class_lists))
    fault = (
        f"Not every domain has the class folders {', '.join(sorted(odd))}. DomainBed numbers classes per "
        "domain, so its labels differ between domains. Make the folders agree, or use `asgdro train`."
    )
    every_class = tuple(sorted(set().union(*class_lists)))
    is_shifted = any(classes != every_class[: len(classes)] for classes in class_lists)
    if is_shifted or getattr(dataset, "num_classes", 0) < len(every_class):
        _faults[id(hparams)] = hparams, fault
        warn_once(fault)


def check_class_folders(hparams: Any) -> None:
    """Refuse to train on the data set that was built with these hyperparameters, if its labels are wrong."""
    if id(hparams) in _faults:
        raise UserError(_faults[id(hparams)][1])
