"""A frozen encoder that the cache knows already, and that is loaded only if an example is missing there."""

import json
from collections.abc import Callable
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any

from torch import nn

from asgdro_plugin.data.fingerprint import digest
from asgdro_plugin.errors import UserError
from asgdro_plugin.features.store import ShardStore
from asgdro_plugin.models.encoders.encoder import Encoder
from asgdro_plugin.models.encoders.preprocessing import BackbonePreprocessing
from asgdro_plugin.models.frozen import Identity, WhollyFrozen
from asgdro_plugin.models.networks import Featurizer, featurizer_of, frozen_on
from asgdro_plugin.models.options import Network


def remembered(root: Path, about: str, find: Callable[[], Any]) -> Any:
    """What ``find`` gives, as JSON holds it. It is called only if the cache has nothing under ``about``."""
    store, key = ShardStore(root / "facts"), digest(about.encode(errors="backslashreplace"))
    content = store.get_many([key]).get(key)
    if content is None:
        content = json.dumps(find()).encode()
        store.write({key: content})
    return json.loads(content)


def remembered_featurizer(encoder: Encoder, hparams: Network, root: Path) -> Featurizer:
    loaded_now: list[nn.Module] = []

    def facts() -> dict[str, Any]:
        loaded = encoder.load()
        frozen = frozen_on(loaded, encoder.name, hparams)
        loaded_now.append(frozen)
        preprocessing = loaded.preprocessing and asdict(loaded.preprocessing)
        return {"known_as": frozen.known_as, "width": loaded.width, "preprocessing": preprocessing}

    known = remembered(root, encoder.description(), facts)
    frozen = loaded_now[0] if loaded_now else _NotYetLoaded(encoder, Identity(*known["known_as"]), hparams)
    preprocessing = known["preprocessing"] and BackbonePreprocessing(**known["preprocessing"])
    return featurizer_of(frozen, known["width"], preprocessing, hparams)


class _NotYetLoaded(WhollyFrozen):
    def __init__(self, encoder: Encoder, identity: Identity, hparams: Network) -> None:
        super().__init__(None, identity, encoder.name, hparams.feature_precision)
        self._encoder, self._hparams = encoder, hparams

    @cached_property
    def model(self) -> nn.Module:
        frozen = frozen_on(self._encoder.load(), self.name, self._hparams)
        if frozen.known_as.weights != self.known_as.weights:
            raise UserError(
                f"{self.name} has changed since its features were cached. Run `asgdro cache --clear`."
            )
        model: nn.Module = frozen.model.to(self.identity.device, self.dtype)
        return model
