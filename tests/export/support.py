"""Models whose actions depend on their observations, and runners that know only the documented interface."""

import json
import warnings

import numpy as np
import onnx
import onnxruntime
import pytest
import torch as th
from gymnasium import spaces

from sb3_gauss import export_policy

OFF_POLICY = dict(buffer_size=64, learning_starts=8, batch_size=4, seed=0, device="cpu")


def trained(model, steps=16):
    """Fill the statistics, then shake the weights: a new policy acts near the centre whatever it sees."""
    model.learn(steps)
    generator = th.Generator().manual_seed(0)
    with th.no_grad():
        for weight in model.policy.parameters():
            weight += th.randn(weight.shape, generator=generator) * 0.5 / np.sqrt(weight[:1].numel() + 4)
    return model


def raw_batch(space, count=64):
    space.seed(1)
    rows = [space.sample() for _ in range(count)]
    return (
        {key: np.array([r[key] for r in rows]) for key in space} if isinstance(space, spaces.Dict) else np.array(rows)
    )


def load_script(path, **kwargs):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*torch.jit.load.* is deprecated")
        return th.jit.load(path, **kwargs)


def open_file(path):
    """Return a function from an observation, and any LSTM state, to the list of the file's outputs."""
    if path.suffix == ".onnx":
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])

        def run(observation, *state):
            feed = observation if isinstance(observation, dict) else {"observation": observation}
            return session.run(None, feed | dict(zip(["lstm_hidden", "lstm_cell"], state, strict=False)))

        return run
    module = load_script(path) if path.suffix == ".pt" else th.export.load(path).module()

    def run(observation, *state):
        is_dict = isinstance(observation, dict)
        tensors = {key: th.tensor(x) for key, x in observation.items()} if is_dict else th.tensor(observation)
        outputs = module(tensors, *map(th.tensor, state))
        return [output.numpy() for output in (outputs if state else [outputs])]

    return run


def read_metadata(path):
    files = {"sb3_gauss.json": ""}
    if path.suffix == ".onnx":
        files = {entry.key: entry.value for entry in onnx.load(path).metadata_props}
    elif path.suffix == ".pt":
        load_script(path, _extra_files=files)
    else:
        th.export.load(path, extra_files=files)
    return json.loads(files["sb3_gauss.json"], parse_constant=pytest.fail)


def assert_same(actions, expected, space):
    assert actions.shape == expected.shape and actions.dtype == space.dtype
    assert all(space.contains(action) for action in actions)
    tolerance = 1e-5 * (space.high - space.low) if isinstance(space, spaces.Box) else 0
    assert (np.abs(actions - expected) <= tolerance).all()


def assert_file_predicts(path, model, space=None, normalize=lambda raw: raw):
    run = open_file(path)
    for count in (1, 64):
        raw = raw_batch(model.observation_space if space is None else space, count)
        expected = model.predict(normalize(raw), deterministic=True)[0]
        assert_same(run(raw)[0], expected, model.action_space)
    assert len(np.unique(expected, axis=0)) > 1  # or any constant would pass


def assert_exports(model, path, **kwargs):
    export_policy(model, path)
    assert_file_predicts(path, model, **kwargs)
