"""The table of families."""

from mlsr.model.families.base import Family
from mlsr.model.families.binomial import Binomial
from mlsr.model.families.gamma import Gamma
from mlsr.model.families.gaussian import Gaussian
from mlsr.model.families.negative_binomial import NegativeBinomial
from mlsr.model.families.poisson import Poisson
from mlsr.model.families.student import Student

FAMILIES: dict[str, Family] = {
    family.name: family for family in (Gaussian(), Student(), Gamma(), Poisson(), NegativeBinomial(), Binomial())
}

__all__ = ["FAMILIES", "Family"]
