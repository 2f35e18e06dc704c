"""Builds a traced graph with AOTInductor. Importing this loads torch's compiler, which takes seconds."""

import math
import tempfile
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch._inductor import aoti_compile_and_package, inductor_prims
from torch._inductor.codegen.cpp import CppScheduling
from torch._inductor.codegen.cpp_wrapper_cpu import CppWrapperCpu
from torch._inductor.cpp_builder import CppBuilder
from torch._inductor.exc import InductorError
from torch._inductor.virtualized import V

_SETTINGS = {
    "compile_threads": 1,
    # Each header is read once in a build, and precompiling it takes twice as long as that.
    "aot_inductor.precompile_headers": False,
    # Otherwise it compiles a trial program for each of the processor's instruction sets.
    "cpp.vec_isa_ok": True,
}


def build(
    graph: torch.fx.GraphModule, examples: list[Tensor], dynamic_axes: list[int | None], numbers: list[bool]
) -> bytes:
    """Return the package of a traced `kernels.Program`, whose fields say what the arguments are."""
    shapes = [None if axis is None else {axis: torch.export.Dim.DYNAMIC} for axis in dynamic_axes]
    with warnings.catch_warnings(action="ignore"), _without_input_checks(), _compiling_side_by_side():
        compute_once(graph, numbers)
        try:
            return _package(graph, examples, shapes)
        except InductorError as error:
            if not isinstance(error.inner_exception, KeyError):
                raise
        # Fusing outer loops can fail on state with one value for each row, such as NorMuon's.
        with mock.patch.object(CppScheduling, "can_fuse_vertical_outer_loop", return_value=False):
            return _package(graph, examples, shapes)


def _package(graph: torch.fx.GraphModule, examples: list[Tensor], shapes: list[Any]) -> bytes:
    exported = torch.export.export(graph, tuple(examples), dynamic_shapes=tuple(shapes))
    settings = _SETTINGS | {"cpp.threads": torch.get_num_threads()}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.pt2")
        aoti_compile_and_package(exported, package_path=str(path), inductor_configs=settings)
        return path.read_bytes()


def compute_once(graph: torch.fx.GraphModule, is_number_input: list[bool]) -> None:
    """Make Inductor store what it computes from numbers. It would redo `beta**t` for every element."""
    inputs = graph.graph.find_nodes(op="placeholder")
    numbers = {node for node, is_number in zip(inputs, is_number_input, strict=True) if is_number}
    for node in graph.graph.nodes:
        tensors = [source for source in node.all_input_nodes if isinstance(source.meta.get("val"), Tensor)]
        if tensors and numbers.issuperset(tensors):
            numbers.add(node)
    for node in [node for node in graph.graph.nodes if node.op == "call_function"]:
        value, readers = node.meta.get("val"), [user for user in node.users if user not in numbers]
        if node in numbers and readers and isinstance(value, Tensor) and value.is_floating_point():
            strides = [int(math.prod(value.shape[axis + 1 :])) for axis in range(value.ndim)]
            with graph.graph.inserting_after(node):
                stored = graph.graph.call_function(inductor_prims.force_stride_order, (node, strides))
            for reader in readers:
                reader.replace_input_with(node, stored)
    graph.recompile()


def _without_input_checks() -> Any:
    """Leave out the checks of inputs. They run only on request, but are most of the wrapper's C++."""
    write_checks = CppWrapperCpu.generate_input_output_runtime_checks

    def for_no_inputs(wrapper: CppWrapperCpu) -> None:
        with mock.patch.object(V.graph, "graph_inputs", {}):
            write_checks(wrapper)

    return mock.patch.object(CppWrapperCpu, "generate_input_output_runtime_checks", for_no_inputs)


def _compiling_side_by_side() -> Any:
    """Compile the kernels and the wrapper that calls them in parallel. Inductor does one after the other."""
    compile_now: Callable[[CppBuilder], None] = CppBuilder.build
    wrappers: list[CppBuilder] = []

    def compile_with_next(builder: CppBuilder) -> None:
        if builder.get_target_file_path().endswith(".wrapper.o"):
            wrappers.append(builder)
            return
        builders = [builder, *wrappers]
        wrappers.clear()
        with ThreadPoolExecutor() as threads:
            list(threads.map(compile_now, builders))

    return mock.patch.object(CppBuilder, "build", compile_with_next)
