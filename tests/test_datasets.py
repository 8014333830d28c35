import pytest

from mlsr import datasets
from mlsr.errors import MlsrError


def test_every_data_set_loads_whole():
    tables = {name: datasets.load(name.upper()) for name in datasets.names()}
    assert [len(table) for table in tables.values()] == [176, 56, 84, 84, 354, 35, 308, 60, 144, 3435, 180, 132]
    assert all(table.notna().all(axis=None) for table in tables.values())


def test_unknown_name_lists_the_known():
    with pytest.raises(MlsrError, match="sleepstudy"):
        datasets.load("sleep")
