"""Reading a text that is longer than an encoder's limit."""

import torch
from torch import Tensor, nn

from asgdro_plugin.errors import UserError
from asgdro_plugin.models.encoders.texts import MASK, Tokens
from asgdro_plugin.models.tokenizer import Frame

WINDOWS_AT_ONCE = 64


class InWindows(nn.Module):
    """The mean of an encoder's vectors for a text's parts, weighted by their lengths.

    Each part gets the text's own opening and closing tokens. A text that fits is one part, and unchanged.
    """

    def __init__(self, encoder: nn.Module, frame: Frame) -> None:
        super().__init__()
        self.encoder, self.frame = encoder, frame
        self._room = frame.length - frame.opening - frame.closing
        if self._room < 1:
            raise UserError(f"{frame.length} tokens leave no room for a text. Raise max_token_length.")

    def extra_repr(self) -> str:
        return repr(self.frame)

    def forward(self, tokens: Tokens) -> Tensor:
        is_traced = torch.compiler.is_compiling()  # An exported graph must serve every length.
        if not is_traced and tokens[MASK].shape[1] <= self.frame.length:
            whole: Tensor = self.encoder(tokens)
            return whole
        windows, weights = self._windows(tokens)
        vectors = (
            self.encoder(windows) if is_traced else self._of_those_in_use(windows, weights.flatten() > 0)
        )
        shares = (weights / weights.sum(1, keepdim=True)).to(vectors)
        features: Tensor = (vectors.reshape(*weights.shape, -1) * shares[..., None]).sum(1)
        return features

    def _windows(self, tokens: Tokens) -> tuple[Tokens, Tensor]:
        """Equally many for each text, end to end, and their weights in shape (texts, windows)."""
        (_, opening, closing), mask = self.frame, tokens[MASK]
        count = torch.sym_max(1, (mask.shape[1] - opening - closing + self._room - 1) // self._room)
        places = torch.arange(torch.sym_min(mask.shape[1], self.frame.length), device=mask.device)
        starts = self._room * torch.arange(count, device=mask.device)[:, None]
        sizes = mask.sum(1)[:, None, None]
        own = (sizes - opening - closing - starts).clamp(max=self._room)
        own = torch.where(starts > 0, own.clamp(min=0), own)

        sources = torch.where(
            places < opening + own, places + starts, places - opening - own + sizes - closing
        )
        sources = torch.where(places < opening, places, sources).clamp(0, mask.shape[1] - 1).flatten(1)
        windows = {
            name: part.gather(1, sources).reshape(-1, places.shape[0]) for name, part in tokens.items()
        }
        windows[MASK] = (places < opening + own + closing).flatten(0, 1).to(mask)
        return windows, torch.where(starts > 0, own, own.clamp(min=1))[..., 0]

    def _of_those_in_use(self, windows: Tokens, is_used: Tensor) -> Tensor:
        batches = is_used.nonzero()[:, 0].split(WINDOWS_AT_ONCE)
        used = torch.cat(
            [self.encoder({name: part[rows] for name, part in windows.items()}) for rows in batches]
        )
        return used.new_zeros(len(is_used), used.shape[1]).index_put((is_used,), used)
