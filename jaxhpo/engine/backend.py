"""The devices at hand, and rough prices of work on them.

The prices are constants, never timings, so that the same configs always get the same plan.
"""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import jax
import psutil

from ..fusion import Cost

_LOOP_KERNELS = 25
"""About what picking a batch and updating the weights add to a traced step."""


@dataclass(frozen=True)
class Backend:
    """What the planner knows of a kind of device. Times are seconds on one worker."""

    platform: str
    devices: int
    """Devices on all hosts."""
    threads: int
    """Packs in flight on one device."""
    workers: int
    """Packs that make progress at the same time, on all hosts."""
    memory: int
    """Bytes of one device."""
    cache: float
    """The most bytes that the lanes of one pack should touch in a step."""
    batches_convolutions: bool
    mixes_optimizers: bool
    """Whether computing every named optimizer in each lane beats a program for each."""
    part: int | None
    """The rows of a large batch that are best computed at a time, or None for all of them."""
    launch: float
    """For each kernel, however many lanes it serves."""
    flop: float
    convolution_flop: float
    element: float
    byte: float
    """For each live byte, which stands for the optimizer's passes over the weights."""
    fetch: float
    """For each element of a batch, which lanes that read one batch fetch only once."""
    compile: float
    compile_slot: float
    batched: float
    """What a lane costs among others, against its cost alone."""
    aligned: float
    """The same where all lanes read one batch, so that their products are one wide product."""
    block: int
    """Steps between two looks at the loop's condition, which a GPU must send to the host."""
    options: Mapping[str, Any]
    """For compiling the training loop."""
    tuned_options: Mapping[str, Any]
    """The same where the training is long enough to repay a search for the best kernels."""
    quick_options: Mapping[str, Any]
    """For compiling the functions that run only a few times."""

    def lane_seconds(self, cost: Cost) -> Any:
        """Return what one more lane adds to a step."""
        arithmetic = (cost.flops - cost.conv_flops) * self.flop
        arithmetic += cost.conv_flops * self.convolution_flop
        return arithmetic + cost.elements * self.element + cost.bytes * self.byte

    def launch_seconds(self, cost: Cost) -> Any:
        """Return what a step costs with no lanes."""
        return (cost.operations + _LOOP_KERNELS) * self.launch

    def compile_seconds(self, slots: int) -> float:
        """Return what compiling a program costs, whose length shows in its number of sizes."""
        return self.compile + slots * self.compile_slot


def cores() -> int:
    """Return the number of cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def cpu_backend(devices: int, local: int, cores: int) -> Backend:
    """Describe CPU `devices`, of which the `local` ones share this host's `cores`."""
    # One small network cannot keep several cores busy, so each core gets a pack of its own.
    return Backend(
        "cpu",
        devices,
        threads=max(1, cores // local),
        workers=max(devices, cores),
        memory=psutil.virtual_memory().total // local,
        cache=1.5e6,  # More lanes than fit in the cache are slower than one after another.
        batches_convolutions=False,
        mixes_optimizers=False,
        part=32,
        launch=3e-7,
        flop=1 / 70e9,
        convolution_flop=1 / 60e9,
        element=2e-10,
        byte=1.3e-10,
        fetch=1.2e-9,  # Shuffled rows come from memory, not from the cache.
        compile=1.5,
        compile_slot=6e-3,
        batched=1.3,  # Batched products are no faster there, and need their weights copied.
        aligned=1.15,
        block=1,
        options={"xla_backend_optimization_level": 2},
        tuned_options={},
        quick_options={"xla_backend_optimization_level": 1},
    )


def accelerator_backend(platform: str, devices: int, memory: int) -> Backend:
    """Describe GPUs or TPUs with `memory` bytes each. The prices are an H100's."""
    concurrent: dict[str, Any] = {}
    no_search: dict[str, Any] = {}
    if platform == "gpu":
        # A step's small, independent kernels then overlap inside its CUDA graph.
        concurrent = {"xla_gpu_command_buffer_scheduling_mode": "CONCURRENT"}
        # Trying out Triton's products takes seconds, and makes a step about a fifth faster.
        no_search = {"xla_gpu_enable_triton_gemm": False}
    return Backend(
        platform,
        devices,
        threads=2,  # One pack's host work hides behind the other's kernels.
        workers=devices,
        memory=memory,
        cache=memory,
        batches_convolutions=True,
        mixes_optimizers=True,
        part=None,
        launch=1.1e-6,
        flop=1 / 100e12,
        convolution_flop=1 / 80e12,
        element=1e-12,
        byte=1.3e-12,
        fetch=0.0,  # `aligned` was measured with it.
        compile=1.5,
        compile_slot=4e-3,
        batched=1.0,
        aligned=1.3,  # One wide product needs the weights transposed, at a greater cost.
        block=16,
        options=concurrent | no_search,
        tuned_options=concurrent,
        quick_options=no_search,
    )


@cache
def local_backend() -> Backend:
    """Describe JAX's default devices."""
    device = jax.local_devices()[0]
    if device.platform == "cpu":
        return cpu_backend(jax.device_count(), jax.local_device_count(), cores())
    memory = (device.memory_stats() or {}).get("bytes_limit", 8 * 2**30)
    return accelerator_backend(device.platform, jax.device_count(), memory)
