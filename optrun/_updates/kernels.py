"""Compiles a function that updates tensors in place, and caches the result on disk.

Every use of the private interfaces of torch's compiler is in this file.
"""

import hashlib
import json
import math
import platform
import tempfile
import warnings
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock
from torch import Tensor

from optrun._files import cache_folder, replace_file, writable_cache

_loaded: dict[str, Any] = {}


@dataclass
class Program:
    """`function(*tensors)`, and everything else that shapes its compiled form."""

    function: Callable[..., Any]
    examples: Callable[[], list[Tensor]]  # called only to trace, so they may be large
    dynamic_axes: list[int | None]  # for each tensor, the axis whose one shared size may vary
    numbers: list[bool]  # for each tensor, whether it holds numbers rather than elements
    key: dict[str, Any]
    has_user_code: bool

    def trace(self) -> tuple[torch.fx.GraphModule, list[Tensor]]:
        from torch.fx.experimental import _config
        from torch.fx.experimental.proxy_tensor import make_fx

        examples = self.examples()
        is_dynamic = any(axis is not None for axis in self.dynamic_axes)
        # Sizes that merely happen to be equal must not be taken for one size.
        with _config.patch(use_duck_shape=False):  # type: ignore[attr-defined]
            graph = make_fx(self.function, tracing_mode="symbolic" if is_dynamic else "fake")(*examples)
        return graph, examples

    def name(self) -> str:
        key = [self.key, self.dynamic_axes, torch.get_num_threads(), _environment()]
        if self.has_user_code:
            # The user's rule may call anything, so only its trace says what it computes today.
            graph, _ = self.trace()
            key += [graph.code, [buffer.tolist() for buffer in graph.buffers()]]
        return hashlib.sha256(json.dumps(key, sort_keys=True, default=str).encode()).hexdigest()[:32]


@cache
def _environment() -> list[str]:
    package = Path(__file__).parents[1]
    sources = [
        path
        for name in ("_updates", "_rules", "_models", "_problems", "_engine")
        for path in sorted((package / name).glob("*.py"))
    ]
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
    # Kernels are built for this very processor, and home folders are often shared between machines.
    processor = [platform.machine(), str(torch.cpu.get_capabilities())]
    return [digest, torch.__version__, *processor]


def is_built(name: str) -> bool:
    return name in _loaded or _intact_package(name) is not None


def _intact_package(name: str) -> Path | None:
    # Loading damaged machine code could crash the process, so the file name carries its checksum.
    with suppress(OSError):
        for path in cache_folder("kernels").glob(f"{name}.*.pt2"):
            if path.name.split(".")[1] == hashlib.sha256(path.read_bytes()).hexdigest()[:32]:
                return path
    return None


def load(name: str, program: Program, device: torch.device) -> Callable[[Sequence[Tensor]], Any]:
    """The compiled program, built first if the cache lacks it. Its inputs must be contiguous."""
    if name not in _loaded:
        with ExitStack() as held:
            if not (path := _intact_package(name)):
                folder = held.enter_context(writable_cache("kernels"))
                held.enter_context(FileLock(folder / f"{name}.lock"))
                # Another process may have built it meanwhile.
                path = _intact_package(name) or _save(folder, name, _build_with_retry(program))
            # The public loader imports dynamo, which takes longer than most runs.
            index = -1 if device.index is None else device.index
            _loaded[name] = torch._C._aoti.AOTIModelPackageLoader(str(path), "model", True, 1, index)
    return _loaded[name].run


def _save(folder: Path, name: str, package: bytes) -> Path:
    path = folder / f"{name}.{hashlib.sha256(package).hexdigest()[:32]}.pt2"
    replace_file(path, package)
    return path


def _compute_once(graph: torch.fx.GraphModule, is_number_input: list[bool]) -> None:
    """Make Inductor store numbers and gathered rows. It would redo `beta**t` for every element."""
    from torch._inductor import inductor_prims

    inputs = graph.graph.find_nodes(op="placeholder")
    numbers = {node for node, is_number in zip(inputs, is_number_input, strict=True) if is_number}
    for node in graph.graph.nodes:
        tensors = [each for each in node.all_input_nodes if isinstance(each.meta.get("val"), Tensor)]
        if tensors and all(each in numbers for each in tensors):
            numbers.add(node)
    for node in [each for each in graph.graph.nodes if each.op == "call_function"]:
        value, readers = node.meta.get("val"), [user for user in node.users if user not in numbers]
        is_costly = node in numbers or node.target is torch.ops.aten.index_select.default
        if is_costly and readers and isinstance(value, Tensor) and value.is_floating_point():
            strides = [int(math.prod(value.shape[axis + 1 :])) for axis in range(value.ndim)]
            with graph.graph.inserting_after(node):
                stored = graph.graph.call_function(inductor_prims.force_stride_order, (node, strides))
            for reader in readers:
                reader.replace_input_with(node, stored)
    graph.recompile()


def _build_with_retry(program: Program) -> bytes:
    """Inductor's fusion of outer loops can fail on state with one value for each row, such as NorMuon's."""
    from unittest import mock

    from torch._inductor.codegen.cpp import CppScheduling
    from torch._inductor.exc import InductorError

    try:
        return _build(program)
    except InductorError as error:
        if not isinstance(error.inner_exception, KeyError):
            raise
    with mock.patch.object(CppScheduling, "can_fuse_vertical_outer_loop", return_value=False):
        return _build(program)


def _build(program: Program) -> bytes:
    from torch._inductor import aoti_compile_and_package

    settings = {"cpp.threads": torch.get_num_threads(), "compile_threads": 1}
    with warnings.catch_warnings(action="ignore"), tempfile.TemporaryDirectory() as folder:
        graph, examples = program.trace()
        _compute_once(graph, program.numbers)
        shapes = tuple(
            None if axis is None else {axis: torch.export.Dim.DYNAMIC} for axis in program.dynamic_axes
        )
        exported = torch.export.export(graph, tuple(examples), dynamic_shapes=shapes)
        path = aoti_compile_and_package(
            exported, package_path=f"{folder}/model.pt2", inductor_configs=settings
        )
        return Path(path).read_bytes()
