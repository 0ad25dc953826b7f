"""What other runtimes need of a file: TorchScript, an opset, float32, metadata, and no local path."""

import re
import subprocess
import sys
import zipfile
from pathlib import Path

import gymnasium
import numpy as np
import onnx
import pytest
import torch as th
from gymnasium import spaces
from sb3_contrib import RecurrentPPO
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

import sb3_gauss
from sb3_gauss import MPO, export_policy
from sb3_gauss.cli import main
from sb3_gauss.distributions import FAMILIES
from tests.envs import SpacesEnv, box
from tests.export.support import (
    OFF_POLICY,
    assert_file_predicts,
    assert_same,
    open_file,
    raw_batch,
    read_metadata,
    trained,
)
from tests.policies.support import make_model

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.load.* is deprecated")

PARTS = spaces.Dict(
    camera=spaces.Box(0, 255, (36, 40, 3), np.uint8),
    gear=spaces.Discrete(3),
    state=box([-1, 0], [1, np.inf], np.float64),
    switches=spaces.MultiDiscrete([2, 3]),
)


def contents(path):
    if path.suffix == ".onnx":
        return path.read_bytes()
    with zipfile.ZipFile(path) as archive:
        return b"".join(map(archive.read, archive.namelist()))


def has_doubles(path):
    if path.suffix == ".onnx":
        model = onnx.shape_inference.infer_shapes(onnx.load(path))
        return bool(re.search(rf"(elem|data)_type: {onnx.TensorProto.DOUBLE}\n", str(model)))
    if path.suffix == ".pt":
        return b"DoubleStorage" in contents(path)
    nodes = th.export.load(path).graph.nodes
    return any(getattr(node.meta.get("val"), "dtype", None) == th.float64 for node in nodes)


@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_as_torchscript_and_in_an_old_opset(family, tmp_path):
    model = trained(make_model(distribution=family, std_source="head"))
    for name, options in (("policy.pt", {}), ("policy.onnx", dict(opset=11, float32=True))):
        export_policy(model, tmp_path / name, **options)
        assert_file_predicts(tmp_path / name, model)
    assert not has_doubles(tmp_path / "policy.onnx")


@pytest.mark.parametrize(("name", "opset"), [("p.pt", None), ("p.pt2", None), ("p.onnx", None), ("p.onnx", 15)])
def test_a_file_describes_itself_and_holds_no_local_path(name, opset, tmp_path):
    env, path = SpacesEnv(PARTS, box([-1, -3], [1, 4])), tmp_path / name
    model = trained(make_model(RecurrentPPO, env, n_lstm_layers=2, features_extractor_kwargs=dict(cnn_output_dim=4)))
    export_policy(model, path, opset=opset)
    for module in (sb3_gauss, th):
        assert str(Path(module.__file__).parent).encode() not in contents(path)

    record = read_metadata(path)
    assert record["observation_space"]["spaces"] == dict(
        camera=dict(type="Box", dtype="uint8", shape=[36, 40, 3], low=0, high=255),
        gear=dict(type="Discrete", dtype="int64", shape=[], n=3),
        state=dict(type="Box", dtype="float64", shape=[2], low=[-1, 0], high=[1, None]),
        switches=dict(type="MultiDiscrete", dtype="int64", shape=[2], nvec=[2, 3]),
    )
    assert record["action_space"] == dict(type="Box", dtype="float32", shape=[2], low=[-1, -3], high=[1, 4])
    assert record["versions"]["gymnasium"] == gymnasium.__version__

    raw, state = raw_batch(PARTS, 5), np.random.default_rng(0).uniform(-1, 1, (2, 2, 5, 4)).astype(np.float32)
    outputs = open_file(path)(raw, *state)
    expected, next_state = model.predict(raw, tuple(state), deterministic=True)
    assert_same(outputs[0], expected, env.action_space)
    np.testing.assert_allclose(outputs[1:], next_state, atol=1e-5)
    for tensor, array in zip(record["inputs"] + record["outputs"], [*raw.values(), *state, *outputs], strict=True):
        assert tuple(5 if size == "batch" else size for size in tensor["shape"]) == array.shape
        assert tensor["dtype"] == array.dtype.name


@pytest.mark.parametrize(("opset", "written", "ir_version"), [(13, 13, 7), (None, 18, 8), (21, 21, 10)])
def test_the_ir_version_is_the_lowest_that_the_opset_allows(opset, written, ir_version, tmp_path):
    model = trained(MPO("MlpPolicy", SpacesEnv(), policy_kwargs=dict(net_arch=[8]), **OFF_POLICY))
    model.save(tmp_path / "model.zip")
    flags = ["--opset", str(opset)] if opset else []
    assert main(["export", str(tmp_path / "model.zip"), "--out", str(tmp_path / "policy.onnx"), *flags]) == 0
    assert_file_predicts(tmp_path / "policy.onnx", model)
    file = onnx.load(tmp_path / "policy.onnx")
    onnx.checker.check_model(file, full_check=True)
    assert ([entry.version for entry in file.opset_import], file.ir_version) == ([written], ir_version)


class Doubles(FlattenExtractor):
    def __init__(self, space):
        super().__init__(space)
        self.register_buffer("gain", th.tensor([0.9, 1.1], dtype=th.float64))

    def forward(self, observations):
        return (observations.to(th.float64) * self.gain + observations.double().sin() / 2.5).float()


@pytest.mark.parametrize("suffix", ["onnx", "pt2", "pt"])
def test_float32_leaves_no_double(suffix, tmp_path):
    space = box([1000, -3], [1000.1, 3], np.float64)  # the mean in float32 alone would be off by 1e-3 of this std
    env = VecNormalize(DummyVecEnv([lambda: SpacesEnv(space, box([0, -1], [1, 5], np.float64))]))
    env.obs_rms.mean[0] = 1000.05
    model = trained(make_model(env=env, features_extractor_class=Doubles, normalize_observations=False))
    model.save(tmp_path / "model.zip")
    env.save(tmp_path / "stats.pkl")
    path = tmp_path / f"policy.{suffix}"
    command = ["export", f"{tmp_path}/model.zip", "--out", str(path), "--vec-normalize", f"{tmp_path}/stats.pkl"]
    assert main(command) == 0 and has_doubles(path)
    assert main([*command, "--float32"]) == 0 and not has_doubles(path)
    raw = raw_batch(space).astype(np.float32)
    (actions,) = open_file(path)(raw)
    assert actions.dtype == np.float32 and read_metadata(path)["inputs"][0]["dtype"] == "float32"
    np.testing.assert_allclose(actions, model.predict(env.normalize_obs(raw), deterministic=True)[0], atol=1e-5)


def test_float32_with_gsde(tmp_path):
    model = trained(make_model(policy="MlpPolicy", hyperparams=dict(use_sde=True)))
    export_policy(model, tmp_path / "policy.pt", float32=True)
    assert_file_predicts(tmp_path / "policy.pt", model)


class HiddenDouble(FlattenExtractor):
    gain = th.tensor([0.9, 1.0, 1.1], dtype=th.float64)

    def forward(self, observations):
        return (observations * self.gain).float()


def test_a_double_that_cannot_be_converted_is_refused(tmp_path):
    with pytest.raises(ValueError, match="Register it as a buffer"):
        export_policy(make_model(features_extractor_class=HiddenDouble), tmp_path / "policy.pt", float32=True)


class StateOnly(FlattenExtractor):
    def __init__(self, space):
        super().__init__(space["state"])

    def forward(self, observations):
        return observations["state"]


def test_an_old_opset_keeps_an_input_that_the_policy_ignores(tmp_path):
    env = SpacesEnv(spaces.Dict(goal=box([0], [1]), state=box([-1, 0], [1, 2])))
    model = trained(make_model(env=env, features_extractor_class=StateOnly))
    export_policy(model, tmp_path / "policy.onnx", opset=15)
    assert_file_predicts(tmp_path / "policy.onnx", model)


WITHOUT_SB3 = """
import sys, torch
sys.modules.update(dict.fromkeys(["sb3_gauss", "stable_baselines3", "gymnasium"]))
for module in (torch.jit.load("policy.pt").eval(), torch.export.load("policy.pt2").module()):
    print(*module(torch.tensor([[0.5, 1, 95]]))[0].tolist())
"""


def test_the_torch_formats_hold_no_critic_and_run_without_sb3(tmp_path):
    model = trained(make_model(net_arch=dict(pi=[8], vf=[400, 400])))
    for name in ("policy.pt", "policy.pt2"):
        export_policy(model, tmp_path / name)
        assert (tmp_path / name).stat().st_size < 4 * 400 * 400 / 4
    assert "cpu" not in th.jit.load(tmp_path / "policy.pt").code  # or map_location could not move it
    output = subprocess.check_output([sys.executable, "-c", WITHOUT_SB3], cwd=tmp_path, text=True)
    expected = model.predict(np.float32([0.5, 1, 95]), deterministic=True)[0]
    np.testing.assert_allclose(np.float32(output.split()).reshape(2, 3), [expected] * 2, rtol=1e-5)
