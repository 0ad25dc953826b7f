"""A failed export explains itself and leaves the disk as it was. No export changes the model."""

import sys

import numpy as np
import pytest
import torch as th
from stable_baselines3.common.torch_layers import FlattenExtractor

from sb3_gauss import export_policy
from sb3_gauss.export.api import export_archive
from tests.export.support import trained
from tests.policies.support import make_model


class Noisy(FlattenExtractor):
    def forward(self, observations):
        return observations + 0.1 * observations * th.randn_like(observations)


class Branching(FlattenExtractor):
    def forward(self, observations):
        return observations if observations.sum() > 0 else -observations


@pytest.mark.parametrize(("extractor", "message"), [(Noisy, "differs from predict's"), (Branching, "cannot export")])
@pytest.mark.parametrize("name", ["policy.pt2", "policy.pt"])
def test_the_old_file_survives(extractor, message, name, tmp_path):
    (tmp_path / name).write_text("old")
    with pytest.raises(ValueError, match=message):
        export_policy(trained(make_model(features_extractor_class=extractor)), tmp_path / name)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {name: "old"}


def test_weights_that_are_not_finite_are_refused(tmp_path):
    model = make_model()
    list(model.policy.action_net.mean_net.parameters())[1].data[0] = np.nan
    with pytest.raises(ValueError, match="not finite"):
        export_policy(model, tmp_path / "policy.pt2")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("package", ["onnx", "onnxscript", "onnxruntime"])
def test_a_missing_extra_is_named(package, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(ImportError, match=rf"needs {package}\..*pip install '\.\[export\]'"):
        export_policy(make_model(), tmp_path / "policy.onnx")


def test_onnx_names_the_torch_that_it_needs(tmp_path, monkeypatch):
    monkeypatch.setattr(th, "__version__", type(th.__version__)("2.9.1+cpu"))
    with pytest.raises(ImportError, match=r"needs torch 2\.10 or newer, and this is 2\.9\.1"):
        export_policy(make_model(), tmp_path / "policy.onnx")


def test_bad_arguments(tmp_path):
    model, out = make_model(), tmp_path / "policy.pt2"
    with pytest.raises(ValueError, match=r"Use \.onnx, \.pt2"):
        export_policy(model, tmp_path / "policy.pth")
    for opset in (10, 24, 15.5, "15", True):
        with pytest.raises(ValueError, match="from 11 to 23"):
            export_policy(model, tmp_path / "policy.onnx", opset=opset)
    with pytest.raises(ValueError, match="opset belongs to ONNX"):
        export_policy(model, out, opset=18)
    with pytest.raises(ValueError, match="True or False"):
        export_policy(model, out, float32="false")
    with pytest.raises(ValueError, match="takes a model"):
        export_policy(model.policy, out)
    with pytest.raises(FileNotFoundError, match="There is no file"):
        export_archive(tmp_path / "model.zip", out)
    model.save(tmp_path / "model.zip")
    (tmp_path / "cut.zip").write_bytes((tmp_path / "model.zip").read_bytes()[:1000])
    with pytest.raises(ValueError, match="is truncated"):
        export_archive(tmp_path / "cut.zip", out)
    model.policy.save(tmp_path / "policy.zip")
    with pytest.raises(ValueError, match="holds no SB3 model"):
        export_archive(tmp_path / "policy.zip", out)


def test_training_goes_on_as_if_there_had_been_no_export(tmp_path):
    states = []
    for exports in (False, True):
        model = make_model().learn(8)
        if exports:
            export_policy(model, tmp_path / "policy.pt2")
        states.append(model.learn(8, reset_num_timesteps=False).policy.state_dict())
    th.testing.assert_close(*states, rtol=0, atol=0)


@pytest.mark.parametrize("validates", [False, True])
def test_the_validation_of_distributions_is_left_as_it_was(validates, tmp_path, monkeypatch):
    monkeypatch.setattr(th.distributions.Distribution, "_validate_args", validates)
    export_policy(make_model(), tmp_path / "policy.pt2")
    assert th.distributions.Distribution._validate_args is validates
