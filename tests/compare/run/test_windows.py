"""What Windows does otherwise, imitated."""

import io
import os
import sys

import psutil

from sb3_gauss.cli import main
from sb3_gauss.compare.run import worker
from tests.compare.helpers import arm, compare_args, write
from tests.zoo.helpers import PATIENCE


class Console(io.TextIOBase):
    """A console's stream writes with a call that fails once its descriptor is a file."""

    def write(self, text):
        raise OSError("[WinError 6] The handle is invalid")


def print_from_a_console(path):
    sys.stdout = sys.stderr = Console()
    worker._send_output_to(path)
    print("名前")
    print("error", file=sys.stderr)
    os.write(1, b"native")


def test_a_run_that_was_started_from_a_console_can_print(tmp_path):
    process = worker.process_context().Process(target=print_from_a_console, args=(tmp_path / "log.txt",))
    process.start()
    process.join(PATIENCE)
    assert (tmp_path / "log.txt").read_text(encoding="utf-8") == "名前\nerror\nnative"


def test_an_open_monitor_file_does_not_hide_the_arms_fault(tmp_path, monkeypatch, capsys):
    unlink, refused = os.unlink, []

    def unlink_unless_open(path, **kwargs):
        if os.path.basename(path) in {os.path.basename(file.path) for file in psutil.Process().open_files()}:
            refused.append(path)
            raise PermissionError("[WinError 32] The file is being used by another process")
        unlink(path, **kwargs)

    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr(os, "unlink", unlink_unless_open)
    assert main(compare_args(tmp_path, {"a": arm("dqn")})) == 2
    assert refused and "only supports" in capsys.readouterr().err


def test_a_report_prints_in_a_narrow_code_page(tmp_path, monkeypatch, no_plots):
    write(tmp_path, {("β", "X"): [1]})
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), encoding="cp1252", write_through=True))
    assert main(["report", str(tmp_path)]) == 0
    assert rb"\u03b2" in sys.stdout.buffer.getvalue()
