"""The step as a scikit-learn classifier and regressor."""

import math
import warnings
from abc import ABC, abstractmethod
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import pandas
import torch
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.preprocessing import StandardScaler
from sklearn.utils import check_array, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data
from torch import Tensor

from asgdro_plugin import progress
from asgdro_plugin.algorithms.asgdro import ASGDRO
from asgdro_plugin.algorithms.base.algorithm import Algorithm
from asgdro_plugin.algorithms.base.registration import ALGORITHMS
from asgdro_plugin.algorithms.base.schedule import Schedule
from asgdro_plugin.api.matrices import Standardised, as_table, held_out, in_standard_order, numbered
from asgdro_plugin.api.scorers import ROUTING
from asgdro_plugin.config.distributions import draw
from asgdro_plugin.data.batches import seeded
from asgdro_plugin.data.custom.binding import bind
from asgdro_plugin.data.custom.feature_columns import typed
from asgdro_plugin.data.custom.in_memory import is_frame, table_in_memory
from asgdro_plugin.data.custom.specs import spec_of_table
from asgdro_plugin.data.fixed_splits import without_test
from asgdro_plugin.data.grouped import VECTORS, GroupedData, Role, Split, Task, in_batches
from asgdro_plugin.data.inputs.encoding import Encoding
from asgdro_plugin.data.inputs.vectors import Vectors, encoded_for_prediction
from asgdro_plugin.data.readers.table import TableLimits
from asgdro_plugin.data.schema import Schema
from asgdro_plugin.data.small_groups import classes_of_groups
from asgdro_plugin.data.spec import DATA_FRAME, TableGroups
from asgdro_plugin.data.splitting import SHARE_PER_HELD_OUT_SPLIT
from asgdro_plugin.data.target import Classes, Number
from asgdro_plugin.errors import UserError, match_name
from asgdro_plugin.training.decision import Decision
from asgdro_plugin.training.devices import pick_device
from asgdro_plugin.training.fit import fit
from asgdro_plugin.training.processes import Processes
from asgdro_plugin.training.state import FitState
from asgdro_plugin.training.store import Store

CHOICES = ("ASGDRO", "GroupDRO", "ASAM", "ERM")
CELLS_AT_ONCE = 2**20
_TABLE = spec_of_table(DATA_FRAME, Vectors, loader=None)
_USUAL = draw(ASGDRO.space(_TABLE, {}))
_INPUTS = {"dtype": [np.float64, np.float32], "accept_sparse": "csr"}


class _RobustEstimator(BaseEstimator, ABC):  # type: ignore[misc]
    """A multilayer perceptron, trained to do well on every group. It standardises its inputs.

    The parameters are the hyperparameters of the same names, with the defaults of a table of numbers.
    ``hidden_layers=0`` is a linear model. ``epochs=None`` is 10 epochs, and at least 300 steps.
    A classifier holds out ``validation_fraction`` of the rows, to select, shift and calibrate its model.
    """

    def __init__(
        self,
        algorithm: str = "ASGDRO",
        *,
        rho: float = _USUAL["rho"],
        groupdro_eta: float = _USUAL["groupdro_eta"],
        adjustment: float = _USUAL["adjustment"],
        perturbation: str = _USUAL["perturbation"],
        sampler: str | None = None,
        hidden_layers: int = _USUAL["hidden_layers"],
        hidden_width: int = _USUAL["hidden_width"],
        lr: float = _USUAL["lr"],
        weight_decay: float = _USUAL["weight_decay"],
        batch_size: int = _USUAL["batch_size"],
        epochs: int | None = None,
        validation_fraction: float = SHARE_PER_HELD_OUT_SPLIT,
        smoothed_selection: bool = _USUAL["smoothed_selection"],
        class_offsets: bool = _USUAL["class_offsets"],
        groups_by_class: bool = _USUAL["groups_by_class"],
        min_group_size: int = _USUAL["min_group_size"],
        device: str = "cpu",
        random_state: Any = None,
    ) -> None:
        self.algorithm, self.perturbation, self.sampler = algorithm, perturbation, sampler
        self.rho, self.groupdro_eta, self.adjustment = rho, groupdro_eta, adjustment
        self.hidden_layers, self.hidden_width = hidden_layers, hidden_width
        self.lr, self.weight_decay, self.batch_size, self.epochs = lr, weight_decay, batch_size, epochs
        self.validation_fraction, self.smoothed_selection = validation_fraction, smoothed_selection
        self.class_offsets, self.groups_by_class = class_offsets, groups_by_class
        self.min_group_size, self.device, self.random_state = min_group_size, device, random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _fitted_to_columns(self, X: Any) -> Any:
        """A DataFrame with more than plain numbers is encoded as ``train`` would, with all as features."""
        self.schema_ = None
        if (
            not is_frame(X)
            or not len(X)
            or (all(kind.kind in "biuf" for kind in X.dtypes) and X.notna().all(axis=None))
        ):
            return X
        table, kind = table_in_memory(X, TableLimits()), Vectors.of({})
        schema = Schema(inputs=typed(table, table.titles))
        features = bind(table, schema, kind).inputs
        self.schema_ = replace(
            schema,
            day_first=features.day_first,
            had_decimal_comma=features.has_decimal_comma,
            encoding=asdict(kind.fit(features, np.arange(table.size))),
        )
        return self._encoded(X)

    def _checked_inputs(self, X: Any, y: Any, **options: Any) -> tuple[Any, Any]:
        """For a fit. ``n_features_in_`` counts the columns that were passed, however they are encoded."""
        inputs, y = validate_data(self, self._fitted_to_columns(X), y, **_INPUTS, **options)
        if self.schema_:
            validate_data(self, X, skip_check_array=True)
        return inputs, y

    def _encoded(self, X: Any) -> Any:
        assert self.schema_ is not None
        features = bind(
            table_in_memory(pandas.DataFrame(X), TableLimits()), self.schema_, Vectors.of({})
        ).inputs
        source = encoded_for_prediction(Encoding(**self.schema_.encoding or {}), features)
        return source.load(np.arange(len(features))).numpy()

    def _fit(self, inputs: Any, y: Any, groups: Any, sample_weight: Any) -> None:
        """``groups`` is a table of them."""
        algorithm, weights = self._checked_algorithm(), _checked_weights(sample_weight, len(y))
        seed = int(check_random_state(self.random_state).randint(2**31))
        rows = in_standard_order(inputs, y)
        if weights is not None:
            rows = rows[weights[rows] > 0]
            weights = weights[rows] / min(1, weights[rows].mean())  # Sizes are in examples, or more.
        inputs, (ids, self.groups_) = inputs[rows], numbered(groups.iloc[rows])
        targets, class_names = self._targets(y[rows], weights)
        self.scaler_ = StandardScaler(with_mean=not sparse.issparse(inputs)).fit(
            inputs, sample_weight=weights
        )
        source = Standardised(inputs, self.scaler_).for_training()
        every = Split(
            source, np.arange(len(rows)), targets, torch.from_numpy(ids), Role.TRAIN, weights=weights
        )

        share = self.validation_fraction if class_names else 0
        validates = held_out(inputs, targets.flatten().long().numpy(), ids, share, seed)
        train, validation = every.at(np.flatnonzero(~validates)), every.at(np.flatnonzero(validates))
        sizes = np.ceil(np.bincount(train.groups, train.weights, len(self.groups_))).astype(np.int64)
        pools_by_class = bool(class_names) and self.min_group_size > 1
        task = Task(
            inputs.shape[1:],
            class_names,
            tuple(map(str, self.groups_)),
            tuple(sizes.tolist()),
            preprocessing=VECTORS,
            schema=Schema().for_task(),
            min_group_size=self.min_group_size,
            class_of_group=classes_of_groups(ids, targets.numpy(), len(sizes)) if pools_by_class else None,
        )
        self._train(algorithm, without_test(task, train, replace(validation, role=Role.VALIDATION)), seed)

    @abstractmethod
    def _targets(self, y: Any, weights: Any) -> tuple[Tensor, tuple[str, ...]]:
        """What the network is to give, and the names of any classes."""

    def _checked_algorithm(self) -> Algorithm:
        kind = ALGORITHMS.find(match_name("algorithm", str(self.algorithm), CHOICES))
        if not 0 <= self.validation_fraction < 1:
            raise UserError(f"validation_fraction is {self.validation_fraction}. Give 0 or more, below 1.")
        TableGroups.of(self.get_params(), "Correct it.")
        given = {name: value for name, value in self.get_params().items() if value is not None}
        if self.hidden_layers == 0:
            given |= {"backbone": "linear", "hidden_layers": 1}
        return kind.of(draw(kind.space(_TABLE, {})) | given, "Correct it.")

    def _train(self, algorithm: Algorithm, data: GroupedData, seed: int) -> None:
        device = pick_device(self.device)
        with seeded(seed):
            method: Any = algorithm.build(data.task)
        _initialise(method.network, torch.Generator().manual_seed(seed))
        method.to(device)
        per_epoch = math.ceil(len(data.train) / algorithm.batch_size)
        steps = max((algorithm.epochs or 0) * per_epoch, 0 if self.epochs else _TABLE.min_steps)
        schedule, store = Schedule(steps, per_epoch, None), Store()
        with progress.silenced():
            fit(FitState(algorithm, method, data, schedule, seed, Processes(device)), store)
        if selected := store.selected():
            method.load_state_dict(selected["model"])
        self.decision_ = Decision(**selected.get("decision", {}))
        # In float64, so that a row's answer is the same in any batch.
        self.network_ = method.network.cpu().double().eval()
        self.group_weights_ = method.current_group_weights.cpu().numpy()
        self.n_steps_ = steps

    @torch.no_grad()
    def _outputs(self, X: ArrayLike) -> Tensor:
        check_is_fitted(self, "network_")
        matrix = self._encoded(X) if self.schema_ else validate_data(self, X, reset=False, **_INPUTS)
        inputs = Standardised(matrix, self.scaler_)
        size, width = inputs.matrix.shape
        parts = in_batches(np.arange(size), max(1, CELLS_AT_ONCE // max(width, self.hidden_width)))
        return self.decision_.shifted(torch.cat([self.network_(inputs.exactly(rows)) for rows in parts]))


def _initialise(network: torch.nn.Module, generator: torch.Generator) -> None:
    """As torch does, but not from its one generator, which other threads may use meanwhile."""
    for layer in network.modules():
        if isinstance(layer, torch.nn.Linear):
            for values in (layer.weight, layer.bias):
                torch.nn.init.uniform_(values, -(layer.in_features**-0.5), layer.in_features**-0.5, generator)


def _checked_weights(sample_weight: Any, size: int) -> Any:
    if sample_weight is None:
        return None
    given = np.full(size, sample_weight) if np.isscalar(sample_weight) else sample_weight
    weights = check_array(given, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
    if weights.shape != (size,) or weights.min() < 0 or not weights.any():
        raise UserError(f"sample_weight must hold {size:,} weights, none negative and not all zero.")
    return weights


class RobustClassifier(ClassifierMixin, _RobustEstimator):  # type: ignore[misc]
    __doc__ = _RobustEstimator.__doc__
    __metadata_request__fit = {"groups": True}

    def fit(
        self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None, sample_weight: Any = None
    ) -> "RobustClassifier":
        """``groups`` has a value for each row, or a column for each thing that makes the groups."""
        inputs, labels = self._checked_inputs(X, y)
        check_classification_targets(labels)
        if groups is None and self._checked_algorithm().sampler == "balanced":
            warnings.warn(
                f"fit got no groups, so the classes stand in, as with groups=y. {ROUTING}", stacklevel=2
            )
        table = as_table(labels if groups is None else groups, len(labels))
        by_class = table.assign(label=labels)
        if self.groups_by_class and len(by_class.drop_duplicates()) > len(table.drop_duplicates()):
            table = by_class
        self._fit(inputs, labels, table, sample_weight)
        return self

    def _targets(self, y: Any, weights: Any) -> tuple[Tensor, tuple[str, ...]]:
        self.classes_, labels = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise UserError("y has only one class. A classifier needs two.")
        return torch.from_numpy(labels).long(), tuple(map(str, self.classes_))

    def predict_proba(self, X: ArrayLike) -> NDArray[np.float64]:
        """The scores whose largest is the prediction. For a risk, use ``calibrated``."""
        return self._outputs(X).softmax(1).numpy()

    def calibrated(self, X: ArrayLike) -> NDArray[np.float64]:
        """Probabilities that match how often each class occurred in the rows that were held out."""
        outputs = self._outputs(X)
        if not self.decision_.biases:
            raise UserError("fit held out no rows to calibrate on. Give more, or raise validation_fraction.")
        return self.decision_.calibrated(outputs).numpy()

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        best = Classes().decided(self._outputs(X)).numpy()
        classes: NDArray[Any] = self.classes_[best]
        return classes


class RobustRegressor(RegressorMixin, _RobustEstimator):  # type: ignore[misc]
    """As ``RobustClassifier``, for labels that are numbers. It holds out no rows."""

    __metadata_request__fit = {"groups": True}

    def fit(
        self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None, sample_weight: Any = None
    ) -> "RobustRegressor":
        inputs, amounts = self._checked_inputs(X, y, y_numeric=True)
        if groups is None and self._checked_algorithm().sampler == "balanced":
            warnings.warn(f"fit got no groups, so all rows are one. {ROUTING}", stacklevel=2)
        table = as_table(np.zeros(len(amounts), int) if groups is None else groups, len(amounts))
        self._fit(inputs, amounts.astype(np.float64), table, sample_weight)
        return self

    def _targets(self, y: Any, weights: Any) -> tuple[Tensor, tuple[str, ...]]:
        mean = float(np.average(y, weights=weights))
        self.target_ = Number(mean, math.sqrt(np.average((y - mean) ** 2, weights=weights)) or 1.0)
        return torch.from_numpy((y[:, None] - mean) / self.target_.scale).float(), ()

    def predict(self, X: ArrayLike) -> NDArray[np.float64]:
        outputs = self._outputs(X)
        return self.target_.decided(outputs)[:, 0].numpy()
