"""Numba's pipeline for our own kernels, which tells LLVM that their loops are short.

LLVM unrolls a loop of unknown length eight times, around a test and a remainder. Ours run over a few actions or
successors, so that only adds instructions, and a quarter to the time of compiling.
"""

from typing import Any

from llvmlite import ir
from numba.core import compiler, lowering, typed_passes
from numba.core.compiler_machinery import register_pass


class _ShortLoops(lowering.Lower):
    def post_lower(self) -> None:
        super().post_lower()
        module = self.module
        hint = module.add_metadata([ir.MetaDataString(module, "llvm.loop.unroll.runtime.disable")])
        loop = ir.values.MDValue(module, (), str(len(module.metadata)))
        loop.operands = (loop, hint)  # LLVM knows a loop's node by this reference to itself
        for block in self.function.blocks:  # any branch may become the one that closes a loop
            if isinstance(block.terminator, ir.Branch | ir.ConditionalBranch):
                block.terminator.set_metadata("llvm.loop", loop)


@register_pass(mutates_CFG=True, analysis_only=False)
class _Lowering(typed_passes.NativeLowering):
    _name = "occupancy_lowering"
    lowering_class = _ShortLoops


class Pipeline(compiler.CompilerBase):
    """The default one, with our lowering."""

    def define_pipelines(self) -> list[Any]:
        manager = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        usual = typed_passes.NativeLowering
        manager.passes = [(_Lowering if own is usual else own, name) for own, name in manager.passes]
        manager.finalize()
        return [manager]
