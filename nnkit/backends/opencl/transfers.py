"""Copies between the host's arrays and the arena, by way of pinned memory."""

from collections.abc import Callable

import numpy as np
import pyopencl as cl

from nnkit.backends.opencl.device import Device
from nnkit.ir import Array

_PIECE = 1 << 20
"""One core copies memory several times slower than the bus does. Above this size, threads share a copy, and the bus
carries one piece while they are busy with the next."""


class Transfer:
    """The way between one tensor's place in one arena and the host."""

    def __init__(self, device: Device, buffer: cl.Buffer, offset: int, size: int) -> None:
        self.device, self.buffer, self.offset = device, buffer, offset
        self.pinned = device.pinned(size)
        count = max(1, min(size // _PIECE, device.copiers))
        self.pieces = [slice(size * piece // count, size * (piece + 1) // count) for piece in range(count)]

    def _each(self, work: Callable[[int], object]) -> list:  # type: ignore[type-arg]
        count = len(self.pieces)
        return [work(0)] if count == 1 else list(self.device.pool.map(work, range(count)))

    def upload(self, queue: cl.CommandQueue, array: Array) -> list[cl.Event]:
        """Returns once it is done with the array. Dropping one of the events waits for it."""
        source = array.reshape(-1).view(np.uint8)

        def send(index: int) -> cl.Event:
            piece = self.pieces[index]
            staged = self.pinned[piece]
            staged[:] = source[piece]
            event = cl.enqueue_copy(queue, self.buffer, staged, dst_offset=self.offset + piece.start, is_blocking=False)
            queue.flush()
            return event

        return self._each(send)

    def start_download(self, queue: cl.CommandQueue) -> list[cl.Event]:
        return [
            cl.enqueue_copy(
                queue, self.pinned[piece], self.buffer, src_offset=self.offset + piece.start, is_blocking=False
            )
            for piece in self.pieces
        ]

    def finish_download(self, events: list[cl.Event], array: Array) -> None:
        target = array.reshape(-1).view(np.uint8)

        def receive(index: int) -> None:
            events[index].wait()
            target[self.pieces[index]] = self.pinned[self.pieces[index]]

        self._each(receive)
