"""Winograd's F(4x4, 3x3): 36 small products for each 4 x 4 outputs, a quarter of the direct multiplications.

One kernel transforms the input's 6 x 6 tiles, the tiled product multiplies them, and a third transforms back.
"""

import math
from collections.abc import Iterator

import numpy as np

from nnkit.backends.opencl.kernels.kernel import Job, Kernel, Result, fill
from nnkit.backends.opencl.kernels.product import matrices
from nnkit.backends.opencl.kernels.tensor import Tensor, Weights, coordinate, widest
from nnkit.ir import Array
from nnkit.ir.dtypes import FLOAT32
from nnkit.ir.sizes import ceil_div

# For the points 0, 1, -1, 2, -2 and infinity.
_WEIGHTS = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24

_TILE = """
    const int channel = (uint)item % (CHANNELS / WIDTH) * WIDTH, tile = (uint)item / (CHANNELS / WIDTH);
    const int image = $image, top = $down * 4, left = $across * 4;
"""

_FORWARD = """
    #define FORWARD(d0, d1, d2, d3, d4, d5) { \\
        const float even = fma(-4.f, d2, d4), odd = fma(-4.f, d1, d3), even2 = d4 - d2, odd2 = 2 * (d3 - d1); \\
        d0 = fma(4.f, d0 - d2, even2), d5 = fma(-4.f, d3 - d1, d5 - d3); \\
        d1 = even + odd, d2 = even - odd, d3 = even2 + odd2, d4 = even2 - odd2; }
    float d[6][6][WIDTH];
    EACH(i, 6) EACH(j, 6) { $read }
    EACH(j, 6) EACH(e, WIDTH) FORWARD(d[0][j][e], d[1][j][e], d[2][j][e], d[3][j][e], d[4][j][e], d[5][j][e]);
    EACH(i, 6) EACH(e, WIDTH) FORWARD(d[i][0][e], d[i][1][e], d[i][2][e], d[i][3][e], d[i][4][e], d[i][5][e]);
    EACH(i, 6) EACH(j, 6) { $write }
"""

# The transforms spread a NaN, an infinity or the rounding of one huge value over the whole tile. Such a tile shows
# itself by an output that is tiny beside the products, in all of a thread's channels, and is computed directly.
_BACKWARD = """
    #define BACKWARD(m0, m1, m2, m3, m4, m5) { \\
        const float sum = m1 + m2, difference = m1 - m2, sum2 = m3 + m4, difference2 = m3 - m4; \\
        m0 += sum + sum2, m1 = fma(2.f, difference2, difference), m2 = fma(4.f, sum2, sum); \\
        m3 = fma(8.f, difference2, difference) + m5; }
    float m[6][6][WIDTH], peak = 0, least = INFINITY;
    EACH(i, 6) {
        EACH(j, 6) { $read EACH(e, WIDTH) peak = larger(peak, fabs(m[i][j][e])); }
        EACH(e, WIDTH) BACKWARD(m[i][0][e], m[i][1][e], m[i][2][e], m[i][3][e], m[i][4][e], m[i][5][e]);
    }
    EACH(j, 4) EACH(e, WIDTH) BACKWARD(m[0][j][e], m[1][j][e], m[2][j][e], m[3][j][e], m[4][j][e], m[5][j][e]);
    EACH(i, 4) EACH(j, 4) if (top + i < HEIGHT && left + j < BREADTH) {
        float size = 0;
        EACH(e, WIDTH) size = fmax(size, fabs(m[i][j][e]));
        least = fmin(least, size);
    }
    if (peak < INFINITY && peak <= 4096 * least) {
        EACH(i, 4) EACH(j, 4) if (top + i < HEIGHT && left + j < BREADTH) { const float* total = m[i][j]; $store }
    } else {
        KEEP_ROLLED for (int down = 0; down < min(4, HEIGHT - top); down++)
        KEEP_ROLLED for (int across = 0; across < min(4, BREADTH - left); across++) {
            float total[WIDTH] = {0}, seen[1], weight[WIDTH];
            KEEP_ROLLED for (int tap = 0; tap < 9; tap++) {
                const int i = down + tap / 3, j = across + tap % 3;
                UNROLL_BY(8) for (int input = 0; input < INPUTS; input++) {
                    $read_input $read_weight
                    EACH(e, WIDTH) total[e] = fma(seen[0], weight[e], total[e]);
                }
            }
            const int i = down, j = across;
            $store
        }
    }
"""


def transformed(w: Array) -> Array:
    both = np.kron(_WEIGHTS, _WEIGHTS)
    return (both @ w.reshape(9, -1)).astype(FLOAT32).reshape(36, *w.shape[2:])


def applies(job: Job) -> bool:
    w, attrs, shape = job.operands[1], job.node.attrs, job.outputs[0].shape
    plain = (w.shape[:-2], attrs["strides"], attrs["dilations"], attrs["groups"]) == ((3, 3), (1, 1), (1, 1), 1)
    if not plain or not isinstance(w.place, Weights) or attrs["algorithm"] == "direct":
        return False
    tiles = shape[0] * ceil_div(shape[1], 4) * ceil_div(shape[2], 4)
    if 36 * tiles * max(w.shape[2:]) * FLOAT32.itemsize > min(job.specs.largest_buffer // 2, 2**32):
        return False
    # It pays when the device is kept busy, the transforms' traffic is small beside the products, and tiles are full.
    busy = tiles >= 64 and tiles * math.prod(w.shape[2:]) >= 25_000 * job.specs.units
    pays = busy and min(w.shape[2:]) >= 48 and shape[3] % 4 == 0 and 2 * math.prod(shape[:3]) > 16 * tiles
    return attrs["algorithm"] == "winograd" or (pays and attrs["precision"] == "float32")


def winograd(job: Job) -> Iterator[Kernel]:
    (x, w), result = job.operands, job.result
    images, height, breadth, outputs = result.output.shape
    grid, inputs = (images, ceil_div(height, 4), ceil_div(breadth, 4)), x.shape[3]
    tiles, ((above, _), (before, _)) = math.prod(grid), job.node.attrs["pads"]
    spread, products = job.scratch((36, tiles, inputs)), job.scratch((36, tiles, outputs))

    def per_tile(kind: str, channels: int, width: int, body: str, *tensors: Tensor) -> Kernel:
        image, down, across = (coordinate("tile", grid, axis) for axis in range(3))
        start = fill(_TILE, CHANNELS=channels, WIDTH=width, image=image, down=down, across=across)
        return job.for_each(kind, tiles * channels // width, f"{start}\n{body}", *tensors, heavy=True)

    def read_input(target: str, channel: str, width: int) -> str:
        row, column = f"top + i - {above}", f"left + j - {before}"
        offset = x.offset([("image", [0]), (row, [1]), (column, [2]), (channel, [3])])
        return x.load(target, offset, width, f"(uint)({row}) < {x.shape[1]} && (uint)({column}) < {x.shape[2]}")

    point = [("i * 6 + j", [0]), ("tile", [1]), ("channel", [2])]
    width = widest(inputs, 2)
    forward = fill(
        _FORWARD,
        read=read_input("d[i][j]", "channel", width),
        write=spread.store("d[i][j]", spread.offset(point), width),
    )
    yield per_tile("winograd_input", inputs, width, forward, x, spread)

    assert isinstance(w.place, Weights)
    weights = Tensor.dense("weights", w.place.then(transformed), FLOAT32, (36, inputs, outputs))
    yield from matrices(spread, weights, products).kernels(job, Result(products))

    width = widest(outputs, 4)
    backward = fill(
        _BACKWARD,
        HEIGHT=height, BREADTH=breadth, INPUTS=inputs,
        read=products.load("m[i][j]", products.offset(point), width),
        read_input=read_input("seen", "input", 1),
        read_weight=w.load("weight", w.offset([("tap", [0, 1]), ("input", [2]), ("channel", [3])]), width),
        store=result.store("total", [("image", [0]), ("top + i", [1]), ("left + j", [2]), ("channel", [3])], width),
    )  # fmt: skip
    yield per_tile("winograd_output", outputs, width, backward, products, x, w, *result.tensors)
