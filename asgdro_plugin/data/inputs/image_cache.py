"""Decoded pictures, kept in memory up to a bound."""

from collections.abc import Callable, Hashable

from PIL import Image


class ImageCache:
    """The first pictures that fit in the bound. Every epoch visits all, so replacing any gains nothing."""

    def __init__(self, megabytes: float) -> None:
        self._room = megabytes * 1e6
        self._pictures: dict[Hashable, tuple[tuple[int, int], bytes]] = {}

    def get(self, key: Hashable, make: Callable[[], Image.Image]) -> Image.Image:
        """The picture kept under the key, or else the RGB picture that ``make`` gives."""
        from torch.utils.data import get_worker_info

        if found := self._pictures.get(key):
            return Image.frombytes("RGB", *found)
        picture = make()
        worker = get_worker_info()
        cost = 3 * picture.width * picture.height * (worker.num_workers if worker else 1)  # Each has its own.
        if cost <= self._room:
            self._pictures[key] = (picture.size, picture.tobytes())
            self._room -= cost
        return picture
