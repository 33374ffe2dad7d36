"""``DebugDigits``, and what only a data set's constructor can see: ``num_workers`` and class folders."""

from collections.abc import Mapping, Sequence
from functools import wraps
from pathlib import Path
from types import ModuleType
from typing import Any

from torch.utils.data import TensorDataset

from asgdro_plugin.algorithms.clip import USES_CLIP
from asgdro_plugin.data.spec import Loading
from asgdro_plugin.datasets.benchmarks.digits import DIGIT_NAMES, ROTATED_SHAPE, rotated_digits
from asgdro_plugin.datasets.lookup import DATASETS
from asgdro_plugin.hosts.domainbed.class_folders import note_class_folders
from asgdro_plugin.hosts.domainbed.hparams import left_to_us
from asgdro_plugin.hosts.domainbed.support import add_class, report_mistakes_plainly
from asgdro_plugin.hosts.domainbed.swad_family import wrap_get_dataset

WATCHED = "_watched_by_asgdro_plugin"


def extend(module: ModuleType) -> None:
    report_mistakes_plainly()
    if hasattr(module, "get_dataset") and isinstance(vars(module).get("datasets"), ModuleType):
        wrap_get_dataset(module, _apply_hparams)
        module = module.datasets
    base = vars(module).get("MultipleDomainDataset")
    if base is None:
        raise LookupError("it has no class MultipleDomainDataset")
    add_class(module, "DATASETS", "DebugDigits", type("DebugDigits", (DebugDigits, base), {}))
    for dataset in {id(value): value for value in vars(module).values()}.values():
        if isinstance(dataset, type) and issubclass(dataset, base) and getattr(dataset, "ENVIRONMENTS", None):
            _watch_constructor(dataset)

    def watch_later_subclass(dataset: type, /, **options: Any) -> None:
        super(base, dataset).__init_subclass__(**options)
        _watch_constructor(dataset)

    if "__init_subclass__" not in vars(base):
        base.__init_subclass__ = classmethod(watch_later_subclass)


class DebugDigits:
    """The digits that scikit-learn ships, rotated by another angle in each environment."""

    _SPEC = DATASETS.find("DebugDigits")
    ENVIRONMENTS: Sequence[str] = list(_SPEC.environments or ())
    INPUT_SHAPE = ROTATED_SHAPE
    N_STEPS = _SPEC.steps
    CHECKPOINT_FREQ = _SPEC.checkpoint_freq
    N_WORKERS = 0

    def __init__(self, root: str | None, test_envs: Sequence[int] = (), hparams: Any = None) -> None:
        self.environments = self.ENVIRONMENTS
        self.input_shape = ROTATED_SHAPE
        self.num_classes = len(DIGIT_NAMES)
        self.datasets = [TensorDataset(*environment) for environment in rotated_digits(self._SPEC)]


def _watch_constructor(dataset: Any) -> None:
    hosts_own = dataset.__init__

    def is_outermost(instance: Any) -> bool:
        """False while a watched subclass, such as each of Spawrious's, has yet to finish."""
        return next(kind for kind in type(instance).__mro__ if WATCHED in vars(kind)) is dataset

    @wraps(hosts_own)
    def initialise(self: Any, *arguments: Any, **named: Any) -> None:
        given = dict(zip(("root", "test_envs"), arguments, strict=False)) | named
        hparams = named.get("hparams", arguments[-1] if arguments else None)
        try:
            hosts_own(self, *arguments, **named)
        except (FileNotFoundError, NotADirectoryError, TypeError):
            _explain_missing_folder(dataset.__name__, given.get("root"))
            raise
        if isinstance(hparams, Mapping):
            _apply_hparams(self, hparams, is_whole=is_outermost(self))
        else:
            note_class_folders(self, None)

    dataset.__init__ = initialise
    setattr(dataset, WATCHED, True)


def _apply_hparams(dataset: Any, hparams: Any, *, is_whole: bool = True) -> None:
    if ours := left_to_us(hparams, "num_workers"):
        dataset.N_WORKERS = Loading.of(ours).num_workers
    if hparams.get(USES_CLIP) and is_whole:
        from asgdro_plugin.hosts.domainbed.clip_datasets import embed_environments  # It loads open_clip.

        embed_environments(dataset, hparams)
    note_class_folders(dataset, hparams)  # Last, since embedding numbers the classes over all domains.


def _explain_missing_folder(name: str, root: str | None) -> None:
    if (spec := DATASETS.built_in().get(name)) and spec.environments:
        spec.check(None if root is None else Path(root))
