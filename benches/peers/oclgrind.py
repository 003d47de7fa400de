"""Times `gpumem profile --exact` beside Oclgrind's race detector on twin kernels, as whole processes.

Usage: python3 benches/peers/oclgrind.py GPUMEM
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

OUR_RUNS = 5
FLOAT_BYTES = 4

SAXPY_CL = """
kernel void twin(global const float* x, global float* y) { size_t i = get_global_id(0); y[i] += 2.0f * x[i]; }"""
SAXPY_WGSL = """
@group(0) @binding(0) var<storage> x: array<f32>;
@group(0) @binding(1) var<storage, read_write> y: array<f32>;
@compute @workgroup_size(256) fn twin(@builtin(global_invocation_id) id: vec3u) { y[id.x] += 2.0 * x[id.x]; }"""

PRODUCT_CL = """
kernel void twin(global const float* a, global const float* b, global float* c) {
    local float tile_a[TILE][TILE], tile_b[TILE][TILE];
    uint x = get_local_id(0), y = get_local_id(1), column = get_global_id(0), row = get_global_id(1);
    float sum = 0;
    for (uint start = 0; start < SIDE; start += TILE) {
        tile_a[y][x] = a[row * SIDE + start + x];
        tile_b[y][x] = b[(start + y) * SIDE + column];
        barrier(CLK_LOCAL_MEM_FENCE);
        for (uint k = 0; k < TILE; k++) sum += tile_a[y][k] * tile_b[k][x];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    c[row * SIDE + column] = sum;
}"""
PRODUCT_WGSL = """
@group(0) @binding(0) var<storage> a: array<f32>;
@group(0) @binding(1) var<storage> b: array<f32>;
@group(0) @binding(2) var<storage, read_write> c: array<f32>;
var<workgroup> tile_a: array<array<f32, TILE>, TILE>;
var<workgroup> tile_b: array<array<f32, TILE>, TILE>;
@compute @workgroup_size(TILE, TILE)
fn twin(@builtin(local_invocation_id) own: vec3u, @builtin(global_invocation_id) id: vec3u) {
    var sum = 0.0;
    for (var start = 0u; start < SIDE; start += TILE) {
        tile_a[own.y][own.x] = a[id.y * SIDE + start + own.x];
        tile_b[own.y][own.x] = b[(start + own.y) * SIDE + id.x];
        workgroupBarrier();
        for (var k = 0u; k < TILE; k++) { sum += tile_a[own.y][k] * tile_b[k][own.x]; }
        workgroupBarrier();
    }
    c[id.y * SIDE + id.x] = sum;
}"""


@dataclass
class Twins:
    name: str
    opencl: str
    wgsl: str
    threads: tuple[int, int]
    workgroup: tuple[int, int]
    # Each has one float an invocation.
    arrays: int


@dataclass
class Usage:
    seconds: float
    peak_bytes: int


def saxpy(floats: int) -> Twins:
    return Twins(f"saxpy, {floats >> 20} Mi floats", SAXPY_CL, SAXPY_WGSL, (floats, 1), (256, 1), 2)


def product(side: int, tile: int) -> Twins:
    opencl, wgsl = (text.replace("SIDE", str(side)).replace("TILE", str(tile)) for text in (PRODUCT_CL, PRODUCT_WGSL))
    return Twins(f"{side}³ product, tiles of {tile}", opencl, wgsl, (side, side), (tile, tile), 3)


def measure(command: list[str], folder: Path) -> Usage:
    environment = os.environ | {"MESA_SHADER_CACHE_DISABLE": "true"}
    start = time.perf_counter()
    process = subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.DEVNULL)
    _, status, resources = os.wait4(process.pid, 0)
    if status != 0:
        raise RuntimeError(f"{command} failed")
    return Usage(time.perf_counter() - start, resources.ru_maxrss * 1024)


def compare(gpumem: str, twins: Twins, folder: Path) -> str:
    width, height = twins.threads
    arrays = f"<size={width * height * FLOAT_BYTES} fill=1>\n" * twins.arrays
    grid = f"{width} {height} 1\n{twins.workgroup[0]} {twins.workgroup[1]} 1"
    (folder / "twin.cl").write_text(twins.opencl)
    (folder / "twin.sim").write_text(f"twin.cl\ntwin\n{grid}\n{arrays}")
    (folder / "twin.wgsl").write_text(twins.wgsl)
    command = [gpumem, "profile", "twin.wgsl", "--threads", f"{width}x{height}", "--fill", "rand", "--exact"]
    runs = [measure(command, folder) for _ in range(OUR_RUNS)]
    ours = Usage(statistics.median(run.seconds for run in runs), max(run.peak_bytes for run in runs))
    theirs = measure(["oclgrind-kernel", "--data-races", "twin.sim"], folder)
    cells = "".join(f"{usage.seconds:8.2f} s{usage.peak_bytes / 1e9:6.2f} GB" for usage in (ours, theirs))
    return f"{twins.name:28}{cells}{theirs.seconds / ours.seconds:7.0f}×"


def main() -> None:
    gpumem = str(Path(sys.argv[1]).resolve())
    print(f"{'':28}{'gpumem':>19}{'Oclgrind':>19}{'ratio':>8}")
    for twins in (saxpy(8 << 20), product(192, 8), product(256, 16), product(256, 32), product(384, 16)):
        with tempfile.TemporaryDirectory() as folder:
            print(compare(gpumem, twins, Path(folder)), flush=True)


if __name__ == "__main__":
    main()
