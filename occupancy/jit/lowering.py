"""How Numba compiles the use of a struct: its fields, its virtual methods, and its way in from Python."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.imputils import lower_builtin, lower_cast, lower_getattr_generic, lower_setattr_generic
from numba.core.typing.templates import AbstractTemplate, AttributeTemplate, infer_getattr, signature
from numba.extending import NativeValue, models, register_model, unbox

from occupancy.jit.callbacks import IS_PYTHON, emit_call
from occupancy.jit.fields import Reference, Scalar, StructType, not_set

_WORD = ir.IntType(64)


def _word(builder: Any, struct: Any, word: int, kind: Any = _WORD) -> Any:
    return builder.bitcast(builder.gep(struct, [_WORD(word)]), kind.as_pointer())


def call_template(method: Callable[..., Any], declared: Any, word: int) -> Any:
    """Teach Numba to call a virtual method through the address in a struct's `word`."""

    class Call(AbstractTemplate):
        key = method

        def generic(self, arguments: Any, keywords: Any) -> Any:
            return signature(declared.return_type, *declared.args[1:], recvr=self.this)

    @lower_builtin(method, types.VarArg(types.Any))
    def call(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        convention = context.call_conv
        function_type = convention.get_function_type(declared.return_type, declared.args)
        address = builder.load(_word(builder, arguments[0], word))
        function = builder.inttoptr(builder.and_(address, _WORD(~IS_PYTHON)), function_type.as_pointer())
        result = cgutils.alloca_once(builder, context.get_value_type(declared.return_type))
        with builder.if_else(builder.trunc(address, cgutils.bool_t), likely=False) as (in_python, compiled):
            with in_python:
                builder.store(emit_call(context, builder, function, declared, arguments), result)
            with compiled:
                status, value = convention.call_function(
                    builder, function, declared.return_type, declared.args, arguments
                )
                with cgutils.if_unlikely(builder, status.is_error):
                    convention.return_status_propagate(builder, status)
                builder.store(value, result)
        return builder.load(result)

    return Call


@register_model(StructType)
class _Pointer(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: StructType) -> None:
        super().__init__(manager, kind, _WORD.as_pointer())


@infer_getattr
class _Attributes(AttributeTemplate):
    key = StructType

    def generic_resolve(self, kind: StructType, name: str) -> Any:
        if name in kind.struct._virtuals:
            return types.BoundFunction(kind.struct._virtuals[name].template, kind)
        return kind.struct._fields[name].kind if name in kind.struct._fields else None


@lower_getattr_generic(StructType)
def _get_field(context: Any, builder: Any, kind: StructType, struct: Any, name: str) -> Any:
    field = kind.struct._fields[name]
    # Our own kernels pay for the test only at a part, which is where a user's object can stand.
    is_part = isinstance(field.kind, StructType) and field.kind.struct._virtuals
    if isinstance(field, Reference) and (is_part or context.enable_boundscheck):
        with cgutils.if_unlikely(builder, cgutils.is_null(builder, builder.load(_word(builder, struct, field.word)))):
            context.call_conv.return_user_exc(builder, AttributeError, (not_set(kind.struct, name),))
    if isinstance(field, Scalar):
        place = _word(builder, struct, field.word, context.get_data_type(field.kind))
        return context.unpack_value(builder, field.kind, place)

    def read(word: int, of: Any = _WORD) -> Any:
        value = builder.load(_word(builder, struct, word, of))
        # The solvers replace only their parts while a kernel runs. Told so, LLVM lifts the other loads out of loops.
        if not is_part and kind.struct.__module__.startswith("occupancy.solvers."):
            value.set_metadata("invariant.load", builder.module.add_metadata([]))
        return value

    if not isinstance(field.kind, types.Array):
        return read(field.word, context.get_data_type(field.kind))
    item = context.get_data_type(field.kind.dtype)
    shape = [read(field.word + axis) for axis in range(1, field.size)]
    strides = [_WORD(context.get_abi_sizeof(item))]
    for extent in shape[:0:-1]:
        strides.insert(0, builder.mul(strides[0], extent))
    data = read(field.word, item.as_pointer())
    array = context.make_array(field.kind)(context, builder)
    context.populate_array(array, data=data, shape=shape, strides=strides, itemsize=strides[-1], meminfo=None)
    return array._getvalue()


@lower_setattr_generic(StructType)
def _set_field(context: Any, builder: Any, declared: Any, arguments: Any, name: str) -> None:
    field = declared.args[0].struct._fields[name]
    if not isinstance(field, Scalar):
        raise TypeError(f"a kernel can change the entries of {name} but cannot replace it")
    value = context.cast(builder, arguments[1], declared.args[1], field.kind)
    place = _word(builder, arguments[0], field.word, context.get_data_type(field.kind))
    context.pack_value(builder, field.kind, value, place)


@lower_cast(StructType, StructType)
def _to_base_class(context: Any, builder: Any, source: Any, target: Any, struct: Any) -> Any:
    return struct


def _interned(boxing: Any, name: str) -> Any:
    """A Python string that is made once. Making it for each call costs as much as a small kernel."""
    builder, python = boxing.builder, boxing.pyapi
    kept = cgutils.add_global_variable(builder.module, python.pyobj, builder.module.get_unique_name(name))
    kept.linkage, kept.initializer = "internal", python.pyobj(None)
    with cgutils.if_unlikely(builder, cgutils.is_null(builder, builder.load(kept))):
        kind = ir.FunctionType(python.pyobj, [python.cstring])
        intern = cgutils.get_or_insert_function(builder.module, kind, "PyUnicode_InternFromString")
        builder.store(builder.call(intern, [boxing.context.insert_const_string(builder.module, name)]), kept)
    return builder.load(kept)


@unbox(StructType)
def _unbox(kind: StructType, instance: Any, boxing: Any) -> Any:
    address = boxing.pyapi.object_getattr(instance, _interned(boxing, "_address"))
    pointer = boxing.builder.bitcast(boxing.pyapi.long_as_voidptr(address), _WORD.as_pointer())
    boxing.pyapi.decref(address)
    return NativeValue(pointer, is_error=cgutils.is_null(boxing.builder, pointer))  # a class has no address
