"""Named tuples passed between compiled functions by reference.

numba passes a tuple as all the words of all its arrays. A mixed model's workspace has hundreds, which makes each call
slow, and far slower to compile. A helper therefore takes a pointer, and loads the fields that it reads. Its source
stays that of a function of tuples, except that it can read their fields only by name.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.imputils import lower_getattr_generic
from numba.core.typeconv import Conversion
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import lower_cast, models, register_model


class Reference(types.Type):
    """A pointer to a named tuple that a caller holds."""

    def __init__(self, record: Any) -> None:
        self.record = record
        super().__init__(f"Reference({record})")

    def can_convert_from(self, context: Any, other: Any) -> Any:
        return Conversion.promote if other == self.record else None

    @property
    def mangling_args(self) -> tuple[str, tuple[Any, ...]]:
        return self.record.instance_class.__name__, ()


def by_reference(kind: Any) -> Any:
    """Return the type in which a helper takes an argument, or reads a field."""
    return Reference(kind) if isinstance(kind, types.BaseNamedTuple) else types.unliteral(kind)


@register_model(Reference)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Reference) -> None:
        super().__init__(manager, kind, manager.lookup(kind.record).get_value_type().as_pointer())


@infer_getattr
class _Fields(AttributeTemplate):
    key = Reference

    def generic_resolve(self, kind: Reference, name: str) -> Any:  # type: ignore[override]
        record = kind.record
        return by_reference(record[record.fields.index(name)]) if name in record.fields else None


@lower_cast(types.BaseNamedTuple, Reference)
def _refer(context: Any, builder: Any, source: Any, target: Any, value: Any) -> Any:
    return cgutils.alloca_once_value(builder, value)


@lower_getattr_generic(Reference)
def _read(context: Any, builder: Any, kind: Reference, pointer: Any, name: str) -> Any:
    # No array overlaps a tuple, so a field that a loop reads need be loaded only once. The first two are numba's own.
    for argument in builder.function.args[2:]:
        if isinstance(getattr(argument.type, "pointee", None), ir.Aggregate):
            argument.add_attribute("noalias")
    place = kind.record.fields.index(name)
    field = cgutils.gep_inbounds(builder, pointer, 0, place)
    return field if isinstance(kind.record[place], types.BaseNamedTuple) else builder.load(field)
