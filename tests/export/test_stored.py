"""The archives of release 0.2 export to the actions that the release gave."""

import json
from pathlib import Path

import numpy as np
import pytest

from sb3_gauss.export.api import export_archive
from tests.export.support import open_file

FOLDER = Path(__file__).parents[1] / "stored" / "release_0_2" / "archives"
EXPECTED = json.loads((FOLDER / "expected.json").read_text())


@pytest.mark.parametrize("name", EXPECTED)
def test_a_released_archive(name, tmp_path):
    with pytest.warns(UserWarning, match="wrappers .* are not known"):
        export_archive(FOLDER / name, tmp_path / "policy.pt")
    observations = np.float32(EXPECTED[name]["observations"])
    state = np.zeros((2, 1, len(observations), 8), np.float32) if name == "recurrent" else ()
    actions = open_file(tmp_path / "policy.pt")(observations, *state)[0]
    np.testing.assert_allclose(actions, EXPECTED[name]["actions"], atol=1e-5)
