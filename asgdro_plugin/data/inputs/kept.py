"""Decoded pictures, kept in memory up to a bound."""

from collections.abc import Callable, Hashable

from PIL import Image


class Kept:
    """The first pictures to come stay. Every epoch visits all, so replacing any would gain nothing."""

    def __init__(self, megabytes: float) -> None:
        self._room, self._pictures = megabytes * 1e6, dict[Hashable, tuple[tuple[int, int], bytes]]()

    def get(self, key: Hashable, make: Callable[[], Image.Image]) -> Image.Image:
        """``make`` gives an RGB picture."""
        from torch.utils.data import get_worker_info

        if found := self._pictures.get(key):
            return Image.frombytes("RGB", *found)
        picture, worker = make(), get_worker_info()
        cost = 3 * picture.width * picture.height * (worker.num_workers if worker else 1)  # Each has its own.
        if cost <= self._room:
            self._room, self._pictures[key] = self._room - cost, (picture.size, picture.tobytes())
        return picture
