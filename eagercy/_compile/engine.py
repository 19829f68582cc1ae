"""Turn a module of LLVM's IR into machine code. Only this file needs llvmlite."""

from __future__ import annotations

import functools
import os
from typing import Any

from llvmlite import binding

from eagercy._compile.ir import ENTRY
from eagercy._ext.kernels.native import simd_level

# What instcombine and its kin leave is close to the whole of -O2's result, in a fraction of the time.
_PASSES = ("sroa", "instruction_combine", "simplify_cfg", "loop_rotate", "aggressive_dce")

# A fork waits for the call into LLVM that another thread is in. The child would find llvmlite's lock held for good.
if hasattr(os, "register_at_fork"):
    _lock = binding.ffi.lib._lock._lock
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


@functools.cache
def _target() -> Any:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return binding.Target.from_triple(binding.get_process_triple())


@functools.cache
def _passes() -> Any:
    """Return the one pass manager. llvmlite never frees one, and runs it for one thread at a time."""
    passes = binding.create_new_module_pass_manager()
    for name in _PASSES:
        getattr(passes, f"add_{name}_pass")()
    return passes


def _machine(level: int) -> Any:
    """Return a new description of the CPU. The code keeps to the baseline where our kernels are told to."""
    if simd_level() == "baseline":
        return _target().create_target_machine(opt=level, jit=True)
    features = binding.get_host_cpu_features().flatten()
    return _target().create_target_machine(binding.get_host_cpu_name(), features, opt=level, jit=True)


def load(text: str, quickly: bool) -> tuple[int, Any]:
    """Return the address of a module's function, and the object whose end frees the code.

    LLVM's quick code generator takes a quarter of the time. Its code is as fast where each instruction runs once.
    """
    machine = _machine(0 if quickly else 2)
    # A context keeps every constant that it has seen, so each module has its own.
    with binding.create_context() as context, binding.parse_assembly(text, context) as module:
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.verify()
        with binding.create_pass_builder(machine, binding.create_pipeline_tuning_options(speed_level=2)) as pipeline:
            _passes().run(module, pipeline)
        code = machine.emit_object(module)
    engine = binding.create_mcjit_compiler(binding.parse_assembly(""), machine)
    engine.add_object_file(binding.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return engine.get_function_address(ENTRY), engine
