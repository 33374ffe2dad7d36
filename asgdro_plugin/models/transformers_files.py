"""Loading through transformers, with none of its effects on the process and no code from a repository."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

from asgdro_plugin.errors import UserError
from asgdro_plugin.models.hub import CONFIG, Repository

if TYPE_CHECKING:
    from torch import Tensor

KERNELS = "USE_HUB_KERNELS"


@contextmanager
def quiet_transformers() -> Iterator[Any]:
    """The library, which meanwhile does not list the head's weights that we drop, or fetch GPU kernels."""
    import transformers

    messages = transformers.logging
    with ExitStack() as undo:
        undo.callback(messages.set_verbosity, messages.get_verbosity())
        messages.set_verbosity_error()
        if messages.is_progress_bar_enabled():
            undo.callback(messages.enable_progress_bar)
            messages.disable_progress_bar()
        # A variable, since older releases refuse the matching argument.
        if KERNELS in os.environ:
            undo.callback(os.environ.__setitem__, KERNELS, os.environ[KERNELS])
        undo.callback(os.environ.pop, KERNELS)
        os.environ[KERNELS] = "NO"
        yield transformers


def refuse_code(repository: Repository, title: str = CONFIG) -> None:
    if "auto_map" in (repository.read(title) or {}):
        raise UserError(
            f"{repository.name} needs code of its own (auto_map in {title}), which we never run. Choose "
            "another backbone, or build the model yourself and pass it to asgdro_plugin.train."
        )


def config_of(repository: Repository, **settings: Any) -> Any:
    is_its_own = repository.config().get("model_type")
    with quiet_transformers() as transformers:
        if is_its_own not in transformers.CONFIG_MAPPING:
            refuse_code(repository)
        return transformers.AutoConfig.from_pretrained(repository.folder, trust_remote_code=False, **settings)


def model_of(
    repository: Repository, config: Any, *, has_weights: bool, classifies: bool = False
) -> tuple[Any, dict[str, "Tensor"]]:
    """A model in float32 and in training mode, and those of its tensors that its file did not fill."""
    with quiet_transformers() as transformers:
        kind = transformers.AutoModelForSequenceClassification if classifies else transformers.AutoModel
        if not has_weights:
            return kind.from_config(config, trust_remote_code=False).float().train(), {}
        repository.weights()
        model, report = kind.from_pretrained(
            repository.folder,
            config=config,
            trust_remote_code=False,
            ignore_mismatched_sizes=classifies,
            output_loading_info=True,
        )
    tensors = model.float().train().state_dict(keep_vars=True)
    misfits = (each if isinstance(each, str) else each[0] for each in report["mismatched_keys"])
    return model, {
        name: tensors[name] for name in sorted({*report["missing_keys"], *misfits}) if name in tensors
    }
