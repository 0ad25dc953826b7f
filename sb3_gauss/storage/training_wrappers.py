"""Record the wrappers that a model learns under, so that its archive can be exported without the environment."""

from dataclasses import replace

import numpy as np
from stable_baselines3.common.vec_env import VecEnv, VecTransposeImage

from sb3_gauss.keys import split_keys
from sb3_gauss.storage.wrapper_layers import Layer, inner_layers, vec_layers, vec_wrappers
from sb3_gauss.storage.wrappers import Normalization, Rescaling, Wrappers

ATTRIBUTE = "_training_wrappers"  # of a model, and of its archive


class TrainingWrappers:
    """Follows the environment that a model learns in. Its pickle holds the wrappers of that moment in its place."""

    def __init__(self, env: VecEnv) -> None:
        self.env: VecEnv | None = env
        self.wrappers = read_wrappers(env)

    def update(self) -> Wrappers:
        """Return the wrappers with their latest statistics.

        Call this when learning ends, because environments in other processes take their statistics along on closing.
        """
        may_change = self.wrappers.normalizations or not self.wrappers.complete
        if self.env is not None and may_change:
            now = read_wrappers(self.env)
            if now.complete:
                self.wrappers = now
        return self.wrappers

    def __getstate__(self) -> dict[str, Wrappers | None]:
        return {"env": None, "wrappers": self.update()}


def read_wrappers(env: VecEnv) -> Wrappers:
    """Describe the wrappers of ``env``.

    Going from the policy to the environment, a wrapper can be folded in until one is met on its side that cannot. The
    user applies that one around the exported file, and so also all that lie beyond it.
    """
    stacks = inner_layers(env)
    wrappers = Wrappers(channels_last=_transposed_keys(env), complete=stacks is not None)
    folds_observations = folds_actions = True
    for layer in _active(vec_layers(env)) + _merge(stacks or [[]]):
        if isinstance(layer.effect, Normalization) and folds_observations:
            wrappers.normalizations.insert(0, layer.effect)
        elif isinstance(layer.effect, Rescaling) and folds_actions:
            wrappers.rescalings.append(layer.effect)
        else:
            wrappers.left_out.insert(0, layer.name)
            if layer.observations and layer.name != "VecFrameStack":  # each frame of a stack can be normalised alone
                folds_observations = False
            if layer.actions:
                folds_actions = False
    return wrappers


def _transposed_keys(env: VecEnv) -> set[str | None]:
    keys = set()
    for wrapper in vec_wrappers(env):
        if isinstance(wrapper, VecTransposeImage):
            before, after = split_keys(wrapper.venv.observation_space), split_keys(wrapper.observation_space)
            keys |= {key for key in after if after[key].shape != before[key].shape}
    return keys


def _active(layers: list[Layer]) -> list[Layer]:
    return [layer for layer in layers if layer.observations or layer.actions]


def _merge(stacks: list[list[Layer]]) -> list[Layer]:
    """Return one list of layers for all environments. Where their wrappers differ, no effect is known."""
    stacks = [_active(stack) for stack in stacks]
    merged = []
    for layers in zip(*stacks, strict=False):
        if any(layer.name != layers[0].name for layer in layers):
            break
        merged.append(replace(layers[0], effect=_common_effect([layer.effect for layer in layers])))
    rest = {layer.name: replace(layer, effect=None) for stack in stacks for layer in stack[len(merged) :]}
    return merged + list(rest.values())


def _common_effect(effects: list[Normalization | Rescaling | None]) -> Normalization | Rescaling | None:
    normalizations = [effect for effect in effects if isinstance(effect, Normalization)]
    if len(normalizations) == len(effects):
        return _pool(normalizations)
    return effects[0] if all(effect is effects[0] or _rescale_alike(effect, effects[0]) for effect in effects) else None


def _rescale_alike(first: object, second: object) -> bool:
    """Compare the bounds exactly. Gymnasium takes two boxes for equal if their bounds are close."""
    if not (isinstance(first, Rescaling) and isinstance(second, Rescaling)):
        return False
    return np.array_equal(first.inner.low, second.inner.low) and np.array_equal(first.inner.high, second.inner.high)


def _pool(each: list[Normalization]) -> Normalization:
    """Return the statistics of the observations of all environments together."""
    first = each[0]
    if all(own is first for own in each):  # a vector wrapper
        return first
    pooled = first.moments.copy()
    for own in each[1:]:
        pooled.combine(own.moments)
    std, spread = np.sqrt(pooled.var + first.epsilon), 0.0
    for own in each:
        differences = own.moments.mean - pooled.mean, np.sqrt(own.moments.var + own.epsilon) - std
        spread = max(spread, float(np.abs(differences / std).max()))
    return replace(first, moments=pooled, spread=spread)
