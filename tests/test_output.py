import os
import stat

import pytest

from mlsr.errors import MlsrError
from mlsr.output import write_file


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_a_failure_leaves_the_earlier_file_and_names_it(tmp_path, monkeypatch):
    def disk_full(_):
        raise OSError(28, "No space left on device")

    (tmp_path / "table.csv").write_text("old")
    monkeypatch.setattr(os, "fsync", disk_full)
    with pytest.raises(MlsrError, match=r"table\.csv: No space left"):
        write_file(tmp_path / "table.csv", "new")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("earlier", [0o600, 0o664])
def test_the_mode_is_kept(tmp_path, earlier):
    (tmp_path / "model").touch()
    (tmp_path / "model").chmod(earlier)
    write_file(tmp_path / "model", "größe\r\n")
    assert mode(tmp_path / "model") == earlier
    assert (tmp_path / "model").read_bytes() == "größe\r\n".encode()


def test_a_new_file_has_the_usual_mode(tmp_path):
    (tmp_path / "usual").touch()
    write_file(tmp_path / "new", b"")
    assert mode(tmp_path / "new") == mode(tmp_path / "usual")


def test_a_link_is_followed_even_to_a_new_file(tmp_path):
    (tmp_path / "link").symlink_to("real")
    for content in ("first", "second"):
        write_file(tmp_path / "link", content)
        assert (tmp_path / "link").is_symlink() and (tmp_path / "real").read_text() == content


def test_a_pipe_stays_a_pipe(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    reader = os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    write_file(tmp_path / "pipe", "rows")
    assert os.read(reader, 10) == b"rows" and (tmp_path / "pipe").is_fifo()
    os.close(reader)


def test_a_read_only_file_is_not_replaced(tmp_path, monkeypatch):
    (tmp_path / "model").write_text("old")
    monkeypatch.setattr(os, "access", lambda *_: False)  # root may write to any file
    with pytest.raises(MlsrError, match="model: the file is read-only"):
        write_file(tmp_path / "model", "new")
    assert (tmp_path / "model").read_text() == "old"
