"""How kernels are compiled and cached. With ``NUMBA_DISABLE_JIT=1`` they run as plain Python.

numba has no public way to watch a callee's file, to leave out reference counts, to compile a helper once for all
constants, or to put off optimising it. The private names for these stand only here and in references.py;
pyproject.toml bounds numba's version, and tests/core/test_jit.py checks their effect.
"""

import hashlib
import math
import sys
from collections.abc import Callable
from functools import cache, wraps
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

import numba
import numpy as np
from numba.core.caching import FunctionCache, NullCache
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.extending import intrinsic

from mlsr.core.references import by_reference

# Plain fastmath would also delete the tests for NaN and infinity.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"contract"}, "no_cfunc_wrapper": True}
_DISABLED = bool(numba.config.DISABLE_JIT)  # type: ignore[attr-defined]


@cache
def _fingerprint(module: ModuleType) -> str:
    """Hash a module's source together with that of the core modules that it imports from."""
    homes = {str(getattr(value, "__module__", "")) for value in vars(module).values()} - {module.__name__}
    imported = "".join(_fingerprint(sys.modules[home]) for home in sorted(homes) if home.startswith(str(__package__)))
    return hashlib.sha256(Path(str(module.__file__)).read_bytes() + imported.encode()).hexdigest()


@cache
def _announce(remark: str) -> None:
    print(f"mlsr: compiling kernels for this machine, in about a minute or less; {remark}.", file=sys.stderr)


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


@cache
def _quiet_math() -> SimpleNamespace:
    """Return ``math`` as compiled code has it: outside its domain, a function gives NaN or infinity and no error."""
    from scipy.special import gammaln

    names = ("exp", "expm1", "log", "log1p", "log2", "log10", "sqrt", "sin", "cos", "tan", "sinh", "cosh")
    return SimpleNamespace(**vars(math) | {name: getattr(np, name) for name in names} | {"lgamma": gammaln})


def _interpreted(function: Any) -> Callable[..., Any]:
    """Give a function the arithmetic of compiled code, in which a division by zero is silent and infinite."""
    if "math" in function.__globals__:
        function.__globals__["math"] = _quiet_math()

    def as_numpy(value: Any) -> Any:
        return np.float64(value) if type(value) is float else value

    @wraps(function)
    def run(*arguments: Any, **named: Any) -> Any:
        with np.errstate(all="ignore"):
            return as_numpy(function(*map(as_numpy, arguments), **named))

    return run


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function that Python calls. It releases the GIL, and is cached on disk."""
    if _DISABLED:
        return _interpreted(function)
    dispatcher = numba.njit(nogil=True, **_OPTIONS)(function)
    try:
        dispatcher._cache = _Cache(function)
    except RuntimeError:
        dispatcher._cache = _Unwritable()
    return dispatcher


def _marker(attribute: str) -> Callable[[], None]:
    """Make a statement that gives the function that it stands in an LLVM attribute."""

    if _DISABLED:
        return lambda: None

    def mark(context: Any, builder: Any, *_: Any) -> Any:
        builder.function.attributes.add(attribute)
        return context.get_dummy_value()

    statement: Any = intrinsic(lambda _: (numba.none(), mark))
    return statement


# Opens a function whose loops are a few steps long: vectorising them costs more than it saves.
scalar = _marker("optsize")
# Opens a function whose loops run over rows: inlined into a scalar one, they would stay scalar.
vector = _marker("noinline")


class _Fragment(JITCodeLibrary):
    """A helper's code, left for the kernels that call it to optimise and translate.

    numba would do both for every function, together with all that it calls: many times over for a deep chain of calls.
    """

    codegen: Any = SimpleNamespace(set_env=lambda *_: None)

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _FragmentCompiler(Compiler):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.state.library = _Fragment(self.state.targetctx.codegen(), "helper")


def _internal(function: Callable[..., Any], **options: Any) -> Any:
    if _DISABLED:
        return _interpreted(function)
    settings: dict[str, Any] = _OPTIONS | {"_nrt": False, "no_cpython_wrapper": True, "no_rewrites": True} | options
    dispatcher: Any = numba.njit(pipeline_class=_FragmentCompiler, **settings)(function)
    resolve = dispatcher.get_call_template
    # Otherwise numba compiles one copy for each constant that a caller passes.
    dispatcher.get_call_template = lambda args, kws: resolve(tuple(map(by_reference, args)), kws)
    return dispatcher


def helper(function: Callable[..., Any]) -> Any:
    """Compile a function that only kernels call. It counts no references, so it may not allocate."""
    return _internal(function)


def inlined(function: Callable[..., Any]) -> Any:
    """Compile a small helper that must dissolve into its caller's loop, to vectorise it or to save the call."""
    return _internal(function, forceinline=True)


def summing(function: Callable[..., Any]) -> Any:
    """Compile a helper whose sums may be reordered, and so vectorised."""
    return _internal(function, fastmath={"contract", "reassoc", "nsz"})


def unrolled(function: Callable[..., Any]) -> Any:
    """Compile a helper that starts with the counts of varying and of all parameters, and loops over these.

    A search spends its time on two to four parameters that all vary. Copies for those have no loops left.
    """
    body = inlined(function)

    @helper
    def small(q: int, rest: tuple[Any, ...]) -> Any:
        vector()
        return body(2, 2, *rest) if q == 2 else body(3, 3, *rest) if q == 3 else body(4, 4, *rest)

    @helper
    def any_size(q: int, p: int, *rest: Any) -> Any:
        scalar()
        return small(q, rest) if 2 <= q == p <= 4 else body(q, p, *rest)

    return any_size
