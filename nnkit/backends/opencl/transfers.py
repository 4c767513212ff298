"""Copies between the host's arrays and the arena, by way of pinned memory."""

from collections.abc import Sequence
from queue import SimpleQueue

import numpy as np
import pyopencl as cl

from nnkit.backends.opencl.device import Device
from nnkit.ir import Array


def _bytes(array: Array) -> Array:
    return array.reshape(-1).view(np.uint8)


class Transfer:
    """The way between one tensor's place in one arena and the host, by the device's copy engine.

    It goes in pieces, so that some cross the bus while threads copy the others.
    """

    def __init__(self, device: Device, buffer: cl.Buffer, offset: int, size: int) -> None:
        self.copiers, self.buffer, self.offset = device.copiers, buffer, offset
        self.pinned, self.pieces = device.pinned(size), device.copiers.pieces(size)

    def upload(self, queue: cl.CommandQueue, array: Array) -> list[cl.Event]:
        """Returns once it is done with the array. Dropping one of the events waits for it."""
        (*others, own), source, done, events = self.pieces, _bytes(array), SimpleQueue[slice](), []
        for helper, piece in enumerate(others):
            self.copiers.start(helper, self.pinned, source, piece, done)
        self.pinned[own] = source[own]
        done.put(own)
        for _ in self.pieces:
            place = self.offset + (piece := done.get()).start
            events.append(cl.enqueue_copy(queue, self.buffer, self.pinned[piece], dst_offset=place, is_blocking=False))
            queue.flush()
        return events

    def start_download(self, queue: cl.CommandQueue) -> list[cl.Event]:
        return [
            cl.enqueue_copy(
                queue, self.pinned[piece], self.buffer, src_offset=self.offset + piece.start, is_blocking=False
            )
            for piece in self.pieces
        ]

    def finish_download(self, events: Sequence[cl.Event], array: Array) -> None:
        (*others, own), target, done = self.pieces, _bytes(array), SimpleQueue[slice]()
        for helper, piece in enumerate(others):
            events[helper].wait()
            self.copiers.start(helper, target, self.pinned, piece, done)
        events[-1].wait()
        target[own] = self.pinned[own]
        for _ in others:
            done.get()
