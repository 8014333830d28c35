"""A specification whose family and options make sense together, and suit its rows."""

from dataclasses import replace
from typing import Any

from mlsr.control import check_choice, check_flag
from mlsr.errors import DataError, FormulaError, MlsrError
from mlsr.formula import ModelSpec, build_spec
from mlsr.model.families import FAMILIES, Family


def _those(trait: str) -> str:
    return " or ".join(repr(name) for name, family in FAMILIES.items() if getattr(family, trait))


def specify(
    formula: str,
    data: Any,
    *,
    family: str = "gaussian",
    zero_inflated: bool = False,
    serial: Any = None,
    censored: str | None = None,
    **options: Any,
) -> ModelSpec:
    """Read a formula and a table as ``build_spec`` does, and refuse what the family cannot model."""
    check_choice("family", family, list(FAMILIES))
    serial = None if serial is False else serial
    _check_options(
        FAMILIES[family], check_flag("zero_inflated", zero_inflated), serial is not None, censored is not None
    )
    spec = build_spec(
        formula, data, family=family, serial=serial, censored=censored, discrete=FAMILIES[family].discrete, **options
    )
    FAMILIES[family].check(spec.y, spec.response)
    if zero_inflated and spec.y.min() > 0:
        raise DataError(f"{spec.response} is never zero, so it has no extra zeros. Leave out zero_inflated=.")
    return replace(spec, zero_inflated=bool(zero_inflated))


def _check_options(family: Family, zero_inflated: bool, serial: bool, censored: bool) -> None:
    if zero_inflated and not family.counts:
        raise MlsrError(
            f"zero_inflated= mixes counts with extra zeros, so it needs family={_those('counts')}. For zeros that "
            "stand for values below a limit, use censored=."
        )
    if serial and not family.scaled:
        raise MlsrError(
            f"serial= correlates residuals, and a {family.name} response has none apart from its mean. Use "
            f"family={_those('scaled')}, or let a slope in time vary between the groups."
        )
    if censored and not family.scaled:
        raise MlsrError(
            f"censored= bounds a residual, and a {family.name} response has none apart from its mean. Use "
            f"family={_those('scaled')}; for a positive response, fit its logarithm."
        )
    if censored and serial:
        raise MlsrError(
            "serial= predicts each residual from the one before it, and a censored row's is unknown. Leave out one of "
            "serial= and censored=."
        )


def check_variance(spec: ModelSpec, variance: str | None) -> None:
    """Refuse a variance model that a specification cannot have."""
    if variance not in (None, "common") and not FAMILIES[spec.family].scaled:
        raise MlsrError(
            f"variance={variance!r} is for Gaussian or Student responses; other families have their own. Leave it out."
        )
    if variance == "group" and not spec.levels:
        raise FormulaError("variance='group' needs groups. End the formula with '| group', or leave it out.")
