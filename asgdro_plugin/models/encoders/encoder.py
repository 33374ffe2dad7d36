"""``Encoder``: everything that decides an example's features, as a value. Only ``load`` reads weights."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any, NamedTuple

import torch
from torch import nn

from asgdro_plugin import __version__
from asgdro_plugin.errors import UserError, first_line
from asgdro_plugin.models.encoders.images import image_encoder
from asgdro_plugin.models.encoders.preprocessing import BackbonePreprocessing, ResizeInput
from asgdro_plugin.models.encoders.probes import Samples, check_answers_are_its_own, check_weights_loaded
from asgdro_plugin.models.encoders.request import Built, Request
from asgdro_plugin.models.encoders.texts import text_classifier, text_encoder
from asgdro_plugin.models.encoders.windows import InWindows
from asgdro_plugin.models.frozen import same_in_every_job
from asgdro_plugin.models.hub import Repository, loading, local_path, pinned
from asgdro_plugin.models.modes import evaluating
from asgdro_plugin.models.options import SMALL_NETWORKS, Network
from asgdro_plugin.models.tokenizer import Tokenizer, prompt_of

LIBRARIES = ("timm", "transformers", "open_clip_torch")


class Loaded(NamedTuple):
    module: nn.Module
    width: int
    samples: Samples
    preprocessing: BackbonePreprocessing | None = None
    reading: str = ""
    """What its repository states beside its weights, such as a pooling."""


@dataclass(frozen=True)
class Encoder:
    request: Request
    is_frozen: bool
    is_stored: bool = False
    """Whether a checkpoint is about to be loaded, whose run has made the checks already."""
    image_size: int | None = None
    normalises: bool = False
    windows: Tokenizer | None = None
    """Where a long text is read in parts, the tokenizer that frames each."""

    @classmethod
    def of(
        cls,
        hparams: Network,
        input_shape: Sequence[int] | None,
        encoding: Mapping[str, Any] | None = None,
        *,
        is_stored: bool = False,
    ) -> "Encoder":
        """``input_shape`` is None for texts, and ``encoding`` is their task's."""
        is_frozen = hparams.trainable_blocks is not None
        request = Request(
            name=hparams.backbone or "" if input_shape is None else hparams.backbone_name(),
            shape=() if input_shape is None else hparams.seen_shape(input_shape),
            pretrained=hparams.pretrained,
            is_native=hparams.native_encoder,
            has_weights=hparams.pretrained and (is_frozen or not is_stored),
        )
        if input_shape is not None:
            return cls(request, is_frozen, is_stored, hparams.image_size, hparams.backbone_preprocessing)
        windows = (encoding or {}).get("windows") if hparams.trainable_blocks == 0 else None
        return cls(request, is_frozen, is_stored, windows=windows and Tokenizer(**windows))

    @property
    def name(self) -> str:
        return self.request.name

    def description(self) -> str:
        """It changes whenever what ``load`` gives may. It imports none of the libraries."""
        state: object = (
            pinned(self.name, may_be_timms=bool(self.request.shape)) if self.request.pretrained else None
        )
        if path := local_path(self.name):
            folder = Repository.named(str(path if path.is_dir() else path.parent))
            files = [file.stat() for file in folder.fetch("*", "*/*")] if path.is_dir() else [path.stat()]
            state = [
                folder.read("config.json"),
                *((f.st_ino, f.st_size, f.st_mtime_ns, f.st_ctime_ns) for f in files),
            ]
        libraries = [__version__, torch.__version__, *map(version, LIBRARIES)]
        return repr([self, state, self.windows and self.windows.recipe, libraries])

    def load(self) -> Loaded:
        with same_in_every_job() if self.is_frozen else nullcontext(), loading("backbone", self.name):
            return self._for_images() if self.request.shape else self._for_texts()

    def load_with_its_own_head(self, n_outputs: int) -> nn.Module | None:
        """A text model as transformers makes it for classes, if it does."""
        with loading("backbone", self.name):
            built = text_classifier(self.request, n_outputs)
            if built and self.request.has_weights:
                self._checked_width(built, Samples.of_texts(built.module))
        return built.module if built else None

    def _for_images(self) -> Loaded:
        built, preprocessing = image_encoder(self.request), None
        if self.normalises:
            preprocessing = BackbonePreprocessing.of(built, self.request)
            built.module.register_forward_pre_hook(preprocessing)
        if self.image_size:
            built.module.register_forward_pre_hook(ResizeInput(self.image_size), prepend=True)
        samples = Samples.of_images(self.request.shape)
        with self._naming_a_misfit():
            return Loaded(built.module, self._checked_width(built, samples), samples, preprocessing)

    def _for_texts(self) -> Loaded:
        built = text_encoder(self.request)
        module, samples, reading = built.module, Samples.of_texts(built.module), ""
        width = self._checked_width(built, samples)
        if self.request.is_native and built.repository:
            reading = repr(
                [getattr(getattr(module, "pooling", None), "modes", None), prompt_of(built.repository)]
            )
        if self.windows:
            module = InWindows(module, self.windows.frame)
        return Loaded(module, width, samples, reading=reading)

    def _checked_width(self, built: Built, samples: Samples) -> int:
        """The number of features, once the probes have passed. They draw from no stream of the run's."""
        module, is_native = built.module, self.request.is_native
        with same_in_every_job(), evaluating(module), torch.no_grad():
            width: int = module(samples.first_alone).shape[1]
            check_weights_loaded(module, built.unfilled, samples, self.name, refuses=is_native)
            if (
                is_native
                and self.request.pretrained
                and not self.is_stored
                and self.name not in SMALL_NETWORKS
            ):
                check_answers_are_its_own(module, samples, self.name)
        return width

    @contextmanager
    def _naming_a_misfit(self) -> Iterator[None]:
        try:
            yield
        except UserError:
            raise
        except (AssertionError, RuntimeError, TypeError, ValueError) as error:
            raise UserError(
                f"The backbone {self.name!r} cannot take images of shape {self.request.shape} "
                f"({first_line(error)}). Change image_size, or choose another backbone."
            ) from error
