"""Compiles the kernels of `fused=True`, which update tensors in place, and caches them on disk."""

import gc
import json
import platform
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock
from torch import Tensor

from optrun._base.files import cache_folder, checksum, find_intact, store_with_checksum, writable_cache

_loaded: dict[str, Any] = {}


@dataclass
class Program:
    """`function(*tensors)`, and everything else that shapes its compiled form."""

    function: Callable[..., Any]
    examples: list[Tensor]
    dynamic_axes: list[int | None]  # for each tensor, the axis whose one shared size may vary
    numbers: list[bool]  # for each tensor, whether it holds numbers rather than elements
    key: dict[str, Any]
    has_user_code: bool

    def trace(self) -> tuple[torch.fx.GraphModule, list[Tensor]]:
        from torch._subclasses import FakeTensorMode
        from torch.fx.experimental.proxy_tensor import make_fx
        from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv, StatelessSymbolicContext

        mode = FakeTensorMode(shape_env=ShapeEnv())

        def stand_in(tensor: Tensor, dynamic_axis: int | None) -> Tensor:
            # Only the size that varies is a symbol. Arithmetic on symbols takes most of a trace's time.
            axes = range(tensor.ndim)
            sizes = [DimDynamic.DUCK if axis == dynamic_axis else DimDynamic.STATIC for axis in axes]
            return mode.from_tensor(tensor, symbolic_context=StatelessSymbolicContext(sizes))

        stand_ins = map(stand_in, self.examples, self.dynamic_axes)
        return make_fx(self.function, tracing_mode="symbolic")(*stand_ins), self.examples

    def name(self, device: torch.device) -> str:
        key = [self.key, self.dynamic_axes, torch.get_num_threads(), _environment()]
        if device.type == "cuda":  # a kernel runs only on the architecture that it was built for
            key.append(torch.cuda.get_device_capability(device))
        if self.has_user_code:
            # The user's rule may call anything, so only its trace says what it computes today.
            graph, _ = self.trace()
            key += [graph.code, [buffer.tolist() for buffer in graph.buffers()]]
        return checksum(json.dumps(key, sort_keys=True, default=str).encode())


@cache
def _environment() -> list[str]:
    """Return what a kernel depends on besides its program: optrun's source, torch and the processor."""
    root, packages = Path(__file__).parents[1], ("_updates", "_rules")
    sources = [path for package in packages for path in sorted((root / package).rglob("*.py"))]
    digest = checksum(b"".join(path.read_bytes() for path in sources))
    # Kernels are built for this very processor, and home folders are often shared between machines.
    processor = [platform.machine(), str(torch.cpu.get_capabilities())]
    return [digest, torch.__version__, *processor]


def load(name: str, program: Program, device: torch.device) -> Callable[[Sequence[Tensor]], Any]:
    """Return the compiled program, built first if the cache lacks it. Its inputs must be contiguous."""
    if name not in _loaded:
        with ExitStack() as held:
            if not (path := find_intact(cache_folder("kernels"), name, ".pt2")):
                folder = held.enter_context(writable_cache("kernels"))
                held.enter_context(FileLock(folder / f"{name}.lock"))
                # Another process may have built it meanwhile.
                path = find_intact(folder, name, ".pt2") or _build(program, folder, name)
            # The public loader imports dynamo, which takes longer than most runs.
            index = -1 if device.index is None else device.index
            _loaded[name] = torch._C._aoti.AOTIModelPackageLoader(str(path), "model", True, 1, index)
    return _loaded[name].run


def _build(program: Program, folder: Path, name: str) -> Path:
    # The compiler makes millions of objects, and collecting among them finds next to nothing.
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        from optrun._updates import inductor

        package = inductor.build(*program.trace(), program.dynamic_axes, program.numbers)
    finally:
        if was_collecting:
            gc.enable()
    return store_with_checksum(folder, name, ".pt2", package)
