import pytest

import mlsr
from mlsr.cli import main


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    mlsr.datasets.load("sleepstudy").to_csv("sleep.csv", index=False)

    def command(*arguments, status=0):
        code = main(arguments)
        output = capsys.readouterr()
        assert code == status, output.err
        return output

    return command
