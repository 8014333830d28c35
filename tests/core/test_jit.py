"""What mlsr/core/jit.py assumes of numba's private names, and that it can do without compiling."""

import os
import subprocess
import sys

import numba
import numpy as np
import pytest

from mlsr.core import jit

pytestmark = pytest.mark.skipif(os.environ.get("NUMBA_DISABLE_JIT") == "1", reason="tests the compiler")


def python(code, folder, **environment):
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=folder, env=os.environ | environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done


def test_the_cache_is_used_until_a_callee_in_another_file_changes(tmp_path):
    (tmp_path / "outer.py").write_text(
        "from mlsr.core.jit import kernel\nfrom mlsr.core.inner import f\n@kernel\ndef g(x):\n    return f(x)\n"
    )
    code = "import mlsr.core; mlsr.core.__path__.append('.'); from mlsr.core.outer import g; print(g(1))"
    found = []
    for step in (1, 1, 20):
        (tmp_path / "inner.py").write_text(
            f"from mlsr.core.jit import helper\n@helper\ndef f(x):\n    return x + {step}\n"
        )
        done = python(code, tmp_path, NUMBA_CACHE_DIR=str(tmp_path / "cache"))
        found.append((int(done.stdout), "compiling" in done.stderr))
    assert found == [(2, True), (2, False), (21, True)]


def test_a_helper_is_compiled_once_and_counts_no_references():
    @jit.helper
    def pick(values, position):
        jit.vector()
        return values[position]

    @jit.helper
    def allocate():
        return np.zeros(3)[0]

    assert numba.njit(lambda values: pick(values, 0) + pick(values, 1))(np.array([2.0, 3.0])) == 5
    (signature,) = pick.signatures
    assert "noinline" in pick.inspect_llvm(signature)
    with pytest.raises(Exception, match="NRT"):
        numba.njit(lambda: allocate())()


FITS = """
import mlsr
orange, cbpp = mlsr.datasets.load("Orange"), mlsr.datasets.load("cbpp")[:20]
found = [
    mlsr.nlme("circumference ~ a/(1 + exp((m - age)/s)) | Tree", orange, varying=["a"]).llf,
    mlsr.rism("cbind(incidence, size - incidence) ~ period | herd", cbpp, family="binomial", slopes=False).llf,
    mlsr.msr("circumference ~ sr(age) | Tree", orange[:14], head=1, effort=0.02, n_jobs=1).llf,
    mlsr.mlicc("circumference ~ age | Tree", orange),
]
"""


def test_without_compiling_the_results_are_the_same(tmp_path):
    compiled = {}
    exec(FITS, compiled)
    done = python(f"{FITS}print(*map(float, found))", tmp_path, NUMBA_DISABLE_JIT="1")
    assert done.stderr == ""
    assert list(map(float, done.stdout.split())) == pytest.approx(compiled["found"], abs=1e-3)
