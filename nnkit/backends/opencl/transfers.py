"""Copies between the host's arrays and the arena, by way of pinned memory."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyopencl as cl

from nnkit.backends.opencl.device import Device
from nnkit.ir import Array

PIECE = 1 << 20
"""One core copies memory several times slower than the bus does, so threads share a copy of several such pieces."""


def _bytes(array: Array) -> Array:
    return array.reshape(-1).view(np.uint8)


class Transfer:
    """The way between one tensor's place in one arena and the host, by the device's copy engine."""

    def __init__(self, device: Device, buffer: cl.Buffer, offset: int, size: int) -> None:
        self.device, self.buffer, self.offset = device, buffer, offset
        self.pinned = device.pinned(size)
        count = max(1, min(size // PIECE, device.copiers))
        self.pieces = [slice(size * piece // count, size * (piece + 1) // count) for piece in range(count)]

    def _copy(self, target: Array, source: Array) -> Iterator[slice]:
        """Yields each piece once it is copied. The threads do nothing else, or they would queue for the GIL."""
        first, *others = self.pieces
        copies = [self.device.pool.submit(np.copyto, target[piece], source[piece]) for piece in others]
        target[first] = source[first]
        yield first
        for piece, copy in zip(others, copies):
            copy.result()
            yield piece

    def upload(self, queue: cl.CommandQueue, array: Array) -> list[cl.Event]:
        """Returns once it is done with the array. Dropping one of the events waits for it."""
        events = []
        for piece in self._copy(self.pinned, _bytes(array)):
            place = self.offset + piece.start
            events.append(cl.enqueue_copy(queue, self.buffer, self.pinned[piece], dst_offset=place, is_blocking=False))
            queue.flush()
        return events

    def start_download(self, queue: cl.CommandQueue) -> list[cl.Event]:
        return [cl.enqueue_copy(queue, self.pinned, self.buffer, src_offset=self.offset, is_blocking=False)]

    def finish_download(self, events: Sequence[cl.Event], array: Array) -> None:
        cl.wait_for_events(events)
        list(self._copy(_bytes(array), self.pinned))
