"""Archives that were written elsewhere: by an older Python, in the time of Gym, or beside a user's own module."""

import base64
import importlib
import io
import json
import pickle
import sys
import types
import zipfile

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3 import PPO

from sb3_gauss import from_stock
from sb3_gauss.cli import main
from sb3_gauss.export.api import export_archive
from sb3_gauss.storage import archives
from tests.envs import SpacesEnv
from tests.export.support import assert_file_predicts, trained
from tests.policies.support import make_model

pytestmark = pytest.mark.filterwarnings("ignore:Could not deserialize")


class OldFunction:
    """Fails to unpickle as a function of Python 3.7 does: its code object has too few arguments."""

    def __reduce__(self):
        return eval, ("type((lambda: 0).__code__)(1, 0, 1)",)


def save_with(model, path, state=None, **attributes):
    """Save the model with other attributes, each an object or its pickle, and with another state dict."""
    model.save(path)
    with zipfile.ZipFile(path) as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}
    data = json.loads(entries["data"])
    for name, value in attributes.items():
        data[name] = {":serialized:": base64.b64encode(value if type(value) is bytes else pickle.dumps(value)).decode()}
    entries["data"] = json.dumps(data)
    if state is not None:
        th.save(state, file := io.BytesIO())
        entries["policy.pth"] = file.getvalue()
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in entries.items():
            archive.writestr(name, content)
    return path


def test_from_stock_names_the_schedules_that_it_replaces(tmp_path, recwarn):
    lost = dict.fromkeys(["learning_rate", "lr_schedule", "clip_range", "clip_range_vf"], OldFunction())
    path = save_with(make_model(policy="MlpPolicy"), tmp_path / "stock.zip", **lost)
    with pytest.warns(UserWarning, match=r"them: learning_rate=0.0003, clip_range=0.2, clip_range_vf=None\. Pass"):
        from_stock(path, SpacesEnv())
    given = dict(learning_rate=lambda left: 0.01 * left, clip_range=0.1)
    with pytest.warns(UserWarning, match=r"them: clip_range_vf=None\. Pass"):
        from_stock(path, SpacesEnv(), custom_objects=given)
    recwarn.clear()
    model = from_stock(path, SpacesEnv(), custom_objects=given | dict(clip_range_vf=0.3))
    assert (model.lr_schedule(0.5), model.clip_range(1), model.clip_range_vf(1)) == (0.005, 0.1, 0.3)
    assert not [warning for warning in recwarn if "defaults replace" in str(warning.message)]
    with pytest.raises(ValueError, match="Did you mean 'clip_range'"):
        from_stock(path, SpacesEnv(), custom_objects=dict(cliprange=0.1))
    with pytest.raises(ValueError, match="Give a dict"):
        from_stock(path, SpacesEnv(), custom_objects=["clip_range"])


def test_custom_objects_stand_in_for_a_missing_module(tmp_path):
    path = save_with(make_model(policy="MlpPolicy"), tmp_path / "stock.zip", clip_range=b"clost_module\nschedule\n.")
    with pytest.raises(ImportError, match="lost_module"):
        from_stock(path, SpacesEnv())
    assert from_stock(path, SpacesEnv(), custom_objects=dict(clip_range=0.1)).clip_range(1) == 0.1


def test_a_space_that_cannot_be_unpickled_is_named(tmp_path, monkeypatch):
    model, out = make_model(), tmp_path / "policy.pt2"
    with pytest.raises(ValueError, match="cannot be unpickled here: action_space"):
        export_archive(save_with(model, tmp_path / "model.zip", action_space=OldFunction()), out)
    monkeypatch.setitem(sys.modules, "gym", None)
    with pytest.raises(ImportError, match="pip install gym shimmy"):
        export_archive(save_with(model, tmp_path / "model.zip", action_space=b"cgym\nSpace\n."), out)


@pytest.mark.filterwarnings("ignore:The wrappers that", "ignore:As shared layers")
def test_an_archive_of_sb3_1_6(tmp_path, monkeypatch):
    """Gym is no dependency, so a stand-in takes the place of its spaces and of SB3's conversion of them."""
    monkeypatch.setattr(archives, "_convert_space", lambda old: old.space)
    camera = spaces.Box(0, 255, (36, 36, 3), np.uint8)
    options = dict(net_arch=dict(pi=[8], vf=[8]), features_extractor_kwargs=dict(features_dim=16))
    model = trained(make_model(PPO, SpacesEnv(camera), "CnnPolicy", dict(learning_rate=0.0), **options))
    state = {name: value for name, value in model.policy.state_dict().items() if not name.startswith(("pi_", "vf_"))}
    old = {name: types.SimpleNamespace(space=getattr(model, name)) for name in ("observation_space", "action_space")}
    old["policy_kwargs"] = options | dict(net_arch=[options["net_arch"]], device="cpu")
    export_archive(
        save_with(model, tmp_path / "model.zip", state, **old), tmp_path / "policy.pt2", image_layout="channels_last"
    )
    assert_file_predicts(tmp_path / "policy.pt2", model, space=camera)


def test_the_command_finds_an_extractor_in_the_working_folder(tmp_path, monkeypatch):
    (tmp_path / "my_extractor.py").write_text(
        "from stable_baselines3.common.torch_layers import FlattenExtractor\n"
        "class Sine(FlattenExtractor):\n"
        "    def forward(self, x): return x.sin()\n"
    )
    with monkeypatch.context() as patch:
        patch.syspath_prepend(tmp_path)
        extractor = importlib.import_module("my_extractor").Sine
        model = trained(make_model(features_extractor_class=extractor, normalize_observations=False))
        model.save(tmp_path / "model.zip")
    del sys.modules["my_extractor"]
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry])  # as a console script has it
    monkeypatch.chdir(tmp_path)
    assert main(["export", "model.zip", "--out", "policy.pt"]) == 0
    assert_file_predicts(tmp_path / "policy.pt", model)
