"""Encoding several batches at once on a CPU, while the next ones are being decoded."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import torch

Item = TypeVar("Item")
Result = TypeVar("Result")
MOST_THREADS = 8  # More would wait for Python's lock.


def side_by_side(work: Callable[[Item], Result], items: Iterable[Item]) -> Generator[Result, None, None]:
    """The results in order. A batch for each core beats all cores on one, which wait at every layer.

    Only the calling thread reads ``items``. If that fails, the work in hand is yielded first.
    """
    cores = torch.get_num_threads()
    count = min(cores, MOST_THREADS)
    begun: deque[Future[Result]] = deque()
    pool = ThreadPoolExecutor(count, initializer=_use_threads, initargs=(cores // count,))
    try:
        torch.set_num_threads(cores // count)  # This thread's idle helpers would spin, and take a core.
        try:
            for number, item in enumerate(items):
                begun.append(pool.submit(work, item))
                # The first runs alone, since a model may set itself up on its first call.
                while len(begun) > (2 * count if number else 0):
                    yield begun.popleft().result()
        except Exception:
            yield from (each.result() for each in begun if not each.exception())
            raise
        yield from (each.result() for each in begun)
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(cores)


def _use_threads(count: int) -> None:
    torch.get_num_threads()  # A thread's first call resets its number.
    torch.set_num_threads(count)
