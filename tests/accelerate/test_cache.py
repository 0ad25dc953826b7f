"""What a killed compiler leaves in torch's cache is built again. Every cache here is a private one."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from filelock import FileLock

from sb3_gauss.accelerate.cache import remove_unfinished_builds

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's libraries")

# Two runs share the imports, which take as long as the compiling.
TWO_RUNS = """
import os, pathlib, signal, torch
from torch._inductor import config, cpp_builder
from sb3_gauss.accelerate.compiler import compile_step

config.cpp_cache_precompile_headers = False  # they would go to the shared cache
config.compile_threads, config.cpp.vec_isa_ok = 1, False  # to save time

def run():
    return compile_step(lambda x: 2 * x + 1, torch.device("cpu"), lambda: None)(True, torch.ones(2)).tolist()

def killed_while_linking(command, cwd):
    pathlib.Path(next(word for word in command.split() if word.endswith(".so"))).touch()
    os.kill(os.getpid(), signal.SIGKILL)

if os.fork() == 0:
    cpp_builder.run_compile_cmd = killed_while_linking
    run()
    os._exit(0)
assert os.wait()[1] == signal.SIGKILL
(library,) = pathlib.Path(os.environ["TORCHINDUCTOR_CACHE_DIR"]).glob("*/*.so")
assert library.stat().st_size == 0
assert run() == [3, 3] and library.stat().st_size > 0
"""


def test_the_run_after_a_kill_compiles(compiler, tmp_path):
    env = os.environ | {"TORCHINDUCTOR_CACHE_DIR": str(tmp_path)}
    result = subprocess.run([sys.executable, "-c", TWO_RUNS], env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


@pytest.fixture
def library(tmp_path, monkeypatch):
    """A finished library in an empty cache, beside its source."""
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr("sb3_gauss.accelerate.cache.default_cache_dir", lambda: str(tmp_path / "default"))
    (tmp_path / "ab").mkdir()
    (tmp_path / "ab" / "cabc.main.cpp").touch()
    return Path(shutil.copy(np.random.mtrand.__file__, tmp_path / "ab" / "cabc.main.so"))


@pytest.mark.parametrize(
    "damage",
    [lambda data: b"", lambda data: data[:4096], lambda data: data[:20], lambda data: bytes(64) + data[64:]],
    ids=["empty", "truncated", "half_a_header", "header_not_yet_written"],
)
def test_only_the_damaged_library_is_removed(damage, library):
    shutil.copy(library, library.with_name("cabd.main.so"))
    library.write_bytes(damage(library.read_bytes()))
    remove_unfinished_builds()
    assert sorted(os.listdir(library.parent)) == ["cabc.main.cpp", "cabd.main.so"]


def test_a_build_that_did_not_end_is_removed_however_whole_it_looks(library, tmp_path):
    headers = tmp_path / "default" / "precompiled_headers"
    (headers / "cxyz.h_CxxBuild").mkdir(parents=True)
    for name in ("cxyz.h", "cxyz.h.gch", "cxyw.h.gch"):
        (headers / name).touch()
    library.with_name("cabc.main_CxxBuild").mkdir()
    remove_unfinished_builds()
    assert os.listdir(library.parent) == ["cabc.main.cpp"]
    assert sorted(path.name for path in headers.glob("c*")) == ["cxyw.h.gch", "cxyz.h"]


def test_a_library_that_is_being_linked_stays(library, tmp_path):
    library.write_bytes(b"")
    with FileLock(tmp_path / "locks" / "cabc.lock"):
        remove_unfinished_builds()
    assert library.exists()
