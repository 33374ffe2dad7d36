"""The step as a scikit-learn classifier, and the scorer that goes with it."""

import math
import warnings
from typing import Any

import numpy as np
import pandas
import torch
from numpy.typing import ArrayLike, NDArray
from sklearn import config_context
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import make_scorer
from sklearn.preprocessing import StandardScaler
from sklearn.utils import check_consistent_length, check_random_state, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from asgdro_plugin.data.grouped import VECTORS, Task
from asgdro_plugin.data.inputs.vectors import Vectors
from asgdro_plugin.data.loading import seeded
from asgdro_plugin.errors import UserError, match_name
from asgdro_plugin.methods.algorithm import Algorithm
from asgdro_plugin.methods.algorithms.supervised import Supervised
from asgdro_plugin.methods.registry import ALGORITHMS
from asgdro_plugin.methods.schedule import Schedule
from asgdro_plugin.training.devices import pick_device

CHOICES = ("ASGDRO", "GroupDRO", "ASAM", "ERM")
ROUTING = (
    "Inside GridSearchCV or cross_validate, groups arrive only after "
    "sklearn.set_config(enable_metadata_routing=True)."
)
ROWS_AT_ONCE = 8192


class RobustClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A multilayer perceptron, trained to do well on every group. It standardises its inputs.

    The parameters are the hyperparameters of the same names, with the defaults of a table of numbers.
    ``hidden_layers=0`` is a linear model. ``epochs=None`` is 10 epochs, and at least 300 steps.
    """

    __metadata_request__fit = {"groups": True}

    def __init__(
        self,
        algorithm: str = "ASGDRO",
        *,
        rho: float = 0.2,
        groupdro_eta: float = 0.01,
        adjustment: float = 0.0,
        perturbation: str = "shared",
        sampler: str | None = None,
        hidden_layers: int = 2,
        hidden_width: int = 128,
        lr: float = 1e-3,
        weight_decay: float = 0.01,
        batch_size: int = 128,
        epochs: int | None = None,
        device: str = "cpu",
        random_state: Any = None,
    ) -> None:
        self.algorithm, self.perturbation, self.sampler = algorithm, perturbation, sampler
        self.rho, self.groupdro_eta, self.adjustment = rho, groupdro_eta, adjustment
        self.hidden_layers, self.hidden_width = hidden_layers, hidden_width
        self.lr, self.weight_decay, self.batch_size, self.epochs = lr, weight_decay, batch_size, epochs
        self.device, self.random_state = device, random_state

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> "RobustClassifier":
        """``groups`` has a value for each row, or a column for each thing that makes the groups."""
        algorithm = self._checked_algorithm()
        inputs, y = validate_data(self, X, y, dtype=[np.float32, np.float64])
        check_classification_targets(y)
        self.classes_, labels = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise UserError("y has only one class. A classifier needs two.")
        if groups is None and algorithm.sampler == "balanced":
            warnings.warn(
                f"fit got no groups, so the classes stand in, as with groups=y. {ROUTING}", stacklevel=2
            )
        ids, self.groups_ = _numbered(y if groups is None else groups, len(labels))
        self.scaler_ = StandardScaler().fit(inputs)
        names = tuple(map(str, self.classes_)), tuple(map(str, self.groups_))
        task = Task(inputs.shape[1:], *names, tuple(np.bincount(ids).tolist()), preprocessing=VECTORS)
        self._train(algorithm, task, self.scaler_.transform(inputs), labels, ids)
        return self

    def _checked_algorithm(self) -> Supervised:
        kind: Any = ALGORITHMS.find(match_name("algorithm", str(self.algorithm), CHOICES))
        given = {name: value for name, value in self.get_params().items() if value is not None}
        given |= {"backbone": "linear", "hidden_layers": 1} if self.hidden_layers == 0 else {}
        usual = {name: choice.default for name, choice in Vectors.table_defaults.items()}
        algorithm: Supervised = kind.of({**usual, "sampler": kind.usual_sampler, **given}, "Correct it.")
        return algorithm

    def _train(self, algorithm: Algorithm, task: Task, inputs: Any, labels: Any, groups: Any) -> None:
        seed, device = int(check_random_state(self.random_state).randint(2**31)), pick_device(self.device)
        with seeded(seed):
            method: Any = algorithm.build(task).to(device)
        per_epoch = math.ceil(len(labels) / algorithm.batch_size)
        steps = max((algorithm.epochs or 0) * per_epoch, 0 if self.epochs else Vectors.table_min_steps)
        schedule, sampler = Schedule(steps, per_epoch, None), algorithm.sampler_of(task, groups, labels, seed)
        inputs, labels = (
            torch.from_numpy(inputs).float().to(device),
            torch.from_numpy(labels).long().to(device),
        )
        for step in range(steps):
            rows = sampler(step)
            method.set_learning_rate(algorithm.rate_at(algorithm.lr, schedule, step))
            batch = (part.index_select(0, torch.from_numpy(rows).to(device)) for part in (inputs, labels))
            method.update(*batch, torch.from_numpy(groups[rows]))
        # In float64, so that a row's answer is the same in any batch.
        self.network_ = method.network.cpu().double().eval()
        self.group_weights_, self.n_steps_ = method.current_group_weights.cpu().numpy(), steps

    @torch.no_grad()
    def predict_proba(self, X: ArrayLike) -> NDArray[np.float64]:
        check_is_fitted(self, "network_")
        inputs = validate_data(self, X, dtype=np.float64, reset=False)
        parts = torch.tensor((inputs - self.scaler_.mean_) / self.scaler_.scale_).split(ROWS_AT_ONCE)
        return torch.cat([self.network_(part).softmax(1) for part in parts]).numpy()

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        best = self.predict_proba(X).argmax(1)
        classes: NDArray[Any] = self.classes_[best]
        return classes


def _numbered(groups: Any, size: int) -> tuple[NDArray[np.int64], list[Any]]:
    """Each row's group, and what each number stands for."""
    table = pandas.DataFrame(groups if isinstance(groups, list | pandas.DataFrame) else np.asarray(groups))
    if len(table) != size:
        raise UserError(f"groups has {len(table):,} rows, but y has {size:,}. Give each row its group.")
    if (gaps := table.isna().to_numpy().any(1)).any():
        raise UserError(f"Row {gaps.argmax()} has no group. Fill it in, or drop the row.")
    ids, names = pandas.MultiIndex.from_frame(table).factorize(sort=True)
    return ids.astype(np.int64), [name[0] if len(name) == 1 else name for name in names]


def worst_group_accuracy(y_true: ArrayLike, y_pred: ArrayLike, *, groups: ArrayLike | None = None) -> float:
    """The lowest of the groups' accuracies."""
    if groups is None:
        raise UserError(f"The worst group's accuracy needs groups. {ROUTING}")
    check_consistent_length(y_true, y_pred)
    hits = column_or_1d(y_true) == column_or_1d(y_pred)
    ids = _numbered(groups, len(hits))[0]
    return float((np.bincount(ids, hits) / np.bincount(ids)).min())


with config_context(enable_metadata_routing=True):
    worst_group_scorer = make_scorer(worst_group_accuracy).set_score_request(groups=True)
