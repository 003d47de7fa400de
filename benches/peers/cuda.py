"""CUDA's figures for what gpumem measures, under gpumem's ids. It needs CuPy and an NVIDIA GPU.

Usage: python3 benches/peers/cuda.py [MAP.json]

With a map that gpumem saved on the same machine, it prints both and their ratio.
"""

import json
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import cupy
import cupyx
import numpy
from cupy.cuda import runtime

MIB = 1 << 20
# The sizes of a default map on a large card.
ARRAY_BYTES = 1024 * MIB
TRANSFER_BYTES = 128 * MIB
MANAGED_BYTES = 64 * MIB
VECTOR_BYTES = 16
SAMPLES = 15
HOST_DEVICE_ID = -1

KERNELS = cupy.RawModule(
    code=r"""
    #define EACH for (size_t i = blockIdx.x * (size_t)blockDim.x + threadIdx.x; i < n; i += (size_t)gridDim.x * blockDim.x)
    extern "C" __global__ void read(const float4* __restrict__ a, const float4* b, float4* c, size_t n) {
        float sum = 0;
        EACH { float4 v = a[i]; sum += v.x + v.y + v.z + v.w; }
        if (sum < 0) c[0].x = sum;
    }
    extern "C" __global__ void write(const float4* a, const float4* b, float4* c, size_t n) {
        EACH { float v = (unsigned)i * 2654435761u; c[i] = make_float4(v, v * 3, v * 5, v * 7); }
    }
    extern "C" __global__ void copy(const float4* __restrict__ a, const float4* b, float4* __restrict__ c, size_t n) {
        EACH c[i] = a[i];
    }
    extern "C" __global__ void triad(
        const float4* __restrict__ a, const float4* __restrict__ b, float4* __restrict__ c, size_t n
    ) {
        EACH { float4 v = a[i], w = b[i]; c[i] = make_float4(v.x + 3 * w.x, v.y + 3 * w.y, v.z + 3 * w.z, v.w + 3 * w.w); }
    }
    """
)
ARRAYS_MOVED = {"read": 1, "write": 1, "copy": 2, "triad": 3}


def gigabytes_a_second(byte_count: int, seconds: float) -> float:
    return byte_count / seconds / 1e9


def gpu_seconds(work: Callable[[], object]) -> float:
    """The median time between two events around `work`."""
    times: list[float] = []
    for _ in range(SAMPLES):
        start, end = cupy.cuda.Event(), cupy.cuda.Event()
        # So that the start is not stamped on an idle GPU, ahead of the launch.
        work()
        start.record()
        work()
        end.record()
        end.synchronize()
        times.append(cupy.cuda.get_elapsed_time(start, end) / 1e3)
    return statistics.median(times)


def wall_seconds(work: Callable[[], object], prepare: Callable[[], object] = lambda: None) -> float:
    """The median time of `work` until the GPU is idle. `prepare` is not timed."""
    times: list[float] = []
    for _ in range(SAMPLES):
        prepare()
        runtime.deviceSynchronize()
        start = time.perf_counter()
        work()
        runtime.deviceSynchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def best_kernel_seconds(name: str, arrays: list[cupy.ndarray]) -> float:
    """The fastest of several shapes, since gpumem tunes its own too."""
    kernel = KERNELS.get_function(name)
    vectors = ARRAY_BYTES // VECTOR_BYTES
    arguments = (*arrays, numpy.uint64(vectors))

    def seconds(block: int, vectors_a_thread: int) -> float:
        return gpu_seconds(lambda: kernel((vectors // block // vectors_a_thread,), (block,), arguments))

    return min(seconds(block, count) for block in (128, 256, 1024) for count in (1, 2, 4, 16, 64))


def global_memory() -> dict[str, float]:
    a, b, c = (cupy.random.random(ARRAY_BYTES // 4, dtype=cupy.float32) for _ in range(3))
    rates = {
        f"global.{name}": gigabytes_a_second(moved * ARRAY_BYTES, best_kernel_seconds(name, [a, b, c]))
        for name, moved in ARRAYS_MOVED.items()
    }
    if not cupy.allclose(c, a + 3 * b):
        raise RuntimeError("the triad is wrong")
    return rates


def transfers() -> dict[str, float]:
    data = numpy.random.default_rng(1).integers(0, 256, TRANSFER_BYTES, dtype=numpy.uint8)
    pinned = cupyx.empty_like_pinned(data)
    pinned[:] = data
    device = cupy.empty_like(cupy.asarray(data))

    def rate(target: int, source: int) -> float:
        seconds = wall_seconds(lambda: runtime.memcpy(target, source, TRANSFER_BYTES, runtime.memcpyDefault))
        return gigabytes_a_second(TRANSFER_BYTES, seconds)

    rates = {}
    for kind, host in (("pageable", data.copy()), ("pinned", pinned)):
        rates[f"transfer.{kind}.h2d"] = rate(device.data.ptr, host.ctypes.data)
        host[:] = 0
        rates[f"transfer.{kind}.d2h"] = rate(host.ctypes.data, device.data.ptr)
        if not numpy.array_equal(host, data):
            raise RuntimeError(f"the {kind} copies are wrong")
    return rates


def managed_memory() -> dict[str, float]:
    """A kernel reads an array whose pages are all on the host. It is far smaller than the GPU's memory."""
    memory = cupy.cuda.malloc_managed(MANAGED_BYTES)
    array = cupy.ndarray(MANAGED_BYTES // 4, cupy.float32, memory)
    array[:] = cupy.random.random(array.size, dtype=cupy.float32)
    vectors = MANAGED_BYTES // VECTOR_BYTES
    kernel = KERNELS.get_function("read")

    def move_to(device_id: int) -> None:
        runtime.memPrefetchAsync(memory.ptr, MANAGED_BYTES, device_id, 0)

    def read() -> None:
        kernel((vectors // 256 // 16,), (256,), (array, array, array, numpy.uint64(vectors)))

    def prefetch_and_read() -> None:
        move_to(runtime.getDevice())
        read()

    return {
        f"managed.{name}": gigabytes_a_second(MANAGED_BYTES, wall_seconds(work, lambda: move_to(HOST_DEVICE_ID)))
        for name, work in (("demand", read), ("prefetch", prefetch_and_read))
    }


def main() -> None:
    measurements = json.loads(Path(sys.argv[1]).read_text())["measurements"] if len(sys.argv) > 1 else []
    ours = {measurement["id"]: measurement["value"] for measurement in measurements}
    print(f"{runtime.getDeviceProperties(runtime.getDevice())['name'].decode()}, CuPy {cupy.__version__}")
    print(f"{'GB/s':24}{'CUDA':>9}{'gpumem':>9}{'ratio':>7}")
    for measure in (global_memory, transfers, managed_memory):
        for name, rate in measure().items():
            beside = f"{ours[name]:9.1f}{ours[name] / rate:7.2f}" if name in ours else ""
            print(f"{name:24}{rate:9.1f}{beside}", flush=True)


if __name__ == "__main__":
    main()
