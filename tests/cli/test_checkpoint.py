from resilient_watch.cli._table import Table
from tests.support.objects import config_map


def test_a_second_run_shows_only_what_the_first_missed(real, namespace, start, tmp_path):
    arguments = ["cm", "-n", namespace, "--kubeconfig", real.kubeconfig(), "--diff"]
    arguments += ["--checkpoint", tmp_path / "maps.db"]
    for name in "abc":
        real.apply(config_map(name, "1", namespace))
    with start(*arguments).says("3 now.") as first:
        assert len(first.rows(3)) == 3
    real.apply(config_map("a", "2", namespace))
    real.delete("ConfigMap", f"{namespace}/b")
    second = start(*arguments).says("3 known from the checkpoint.")
    _, modified, detail, deleted = second.lines(4)
    assert modified.split()[1:3] == ["MODIFIED", "a"] and deleted.split()[1:3] == ["DELETED", "b"]
    assert detail == '    ~ data.v: "1" -> "2"'


def test_no_row_is_held_back_once_it_is_recorded(fake, start, tmp_path, monkeypatch):
    written, write = [], Table._write
    monkeypatch.setattr("resilient_watch.cli._table._LONGEST_HOLD", 60)
    monkeypatch.setattr(Table, "_write", lambda *a: written.append(len(a[1])) or write(*a))
    for name in "abc":
        fake.apply(config_map(name))
    start("cm", "--kubeconfig", fake.kubeconfig(), "--checkpoint", tmp_path / "maps.db").synced()
    assert written == [1, 1, 1]


def test_a_file_that_cannot_be_used_is_one_line(fake, failure, write):
    path = write("notes")
    line = failure("cm", "--kubeconfig", fake.kubeconfig(), "--checkpoint", path)
    assert line.startswith(f"resilient-watch: the checkpoint {path} is not a checkpoint")
    assert "name of a file" in failure("cm", "--checkpoint=", status=2)
