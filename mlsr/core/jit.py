"""How kernels are compiled and cached."""

import hashlib
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import numba
from numba.core.caching import FunctionCache, NullCache
from numba.core.types import unliteral
from numba.extending import intrinsic

# Plain fastmath would also delete the tests for NaN and infinity.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"contract"}, "no_cfunc_wrapper": True}


@cache
def _fingerprint(module: ModuleType) -> str:
    """Hash a module's source together with that of the core modules that it imports from."""
    homes = {str(getattr(value, "__module__", "")) for value in vars(module).values()} - {module.__name__}
    imported = "".join(_fingerprint(sys.modules[home]) for home in sorted(homes) if home.startswith(str(__package__)))
    return hashlib.sha256(Path(str(module.__file__)).read_bytes() + imported.encode()).hexdigest()


@cache
def _announce(remark: str) -> None:
    print(f"mlsr: compiling kernels for this machine, in under 30 s; {remark}.", file=sys.stderr)


class _Unwritable(NullCache):
    def load_overload(self, signature: Any, context: Any) -> None:
        _announce("set NUMBA_CACHE_DIR to a writable folder to do this only once")


class _Cache(FunctionCache):
    """numba watches only a kernel's own file; this cache also watches its callees' files."""

    def _index_key(self, signature: Any, codegen: Any) -> tuple[Any, ...]:
        return (*super()._index_key(signature, codegen), _fingerprint(sys.modules[self._py_func.__module__]))

    def load_overload(self, signature: Any, context: Any) -> Any:
        compiled = super().load_overload(signature, context)
        if compiled is None:
            _announce("this happens once")
        return compiled


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function that Python calls. It releases the GIL, and is cached on disk."""
    dispatcher = numba.njit(nogil=True, **_OPTIONS)(function)
    try:
        dispatcher._cache = _Cache(function)
    except RuntimeError:
        dispatcher._cache = _Unwritable()
    return dispatcher


def _marker(attribute: str) -> Callable[[], None]:
    """Make a statement that gives the function that it stands in an LLVM attribute."""

    def mark(context: Any, builder: Any, *_: Any) -> Any:
        builder.function.attributes.add(attribute)
        return context.get_dummy_value()

    statement: Any = intrinsic(lambda _: (numba.none(), mark))
    return statement


# Opens a function whose loops are a few steps long: vectorising them costs more than it saves.
scalar = _marker("optsize")
# Opens a function whose loops run over rows: inlined into a scalar one, they would stay scalar.
vector = _marker("noinline")


def _internal(function: Callable[..., Any], **options: Any) -> Any:
    settings: dict[str, Any] = _OPTIONS | {"_nrt": False, "no_cpython_wrapper": True} | options
    dispatcher: Any = numba.njit(**settings)(function)
    resolve = dispatcher.get_call_template
    # Otherwise numba compiles one copy for each constant that a caller passes.
    dispatcher.get_call_template = lambda args, kws: resolve(tuple(unliteral(arg) for arg in args), kws)
    return dispatcher


def helper(function: Callable[..., Any]) -> Any:
    """Compile a function that only kernels call. It counts no references, so it may not allocate."""
    return _internal(function)


def inlined(function: Callable[..., Any]) -> Any:
    """Compile a small helper that must dissolve into its caller's loop for that loop to vectorise."""
    return _internal(function, forceinline=True)


def summing(function: Callable[..., Any]) -> Any:
    """Compile a helper whose sums may be reordered, and so vectorised."""
    return _internal(function, fastmath={"contract", "reassoc", "nsz"})
