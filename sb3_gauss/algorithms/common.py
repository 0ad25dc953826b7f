"""What PPO and the off-policy algorithms share: checking arguments, compiling, saving and loading."""

import warnings
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

import numpy as np
import torch as th
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback, ConvertCallback
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.type_aliases import GymEnv, Schedule
from stable_baselines3.common.utils import obs_as_tensor
from stable_baselines3.common.vec_env import VecEnv
from typing_extensions import Self

from sb3_gauss.accelerate.actions import Acting
from sb3_gauss.accelerate.hardware import resolve_precision
from sb3_gauss.accelerate.trainer import Trainer
from sb3_gauss.accelerate.watch import is_plain
from sb3_gauss.arguments import accepted_arguments
from sb3_gauss.checks import check_bool_or_auto, check_choice, check_keys, check_number
from sb3_gauss.envs.episodes import is_batch
from sb3_gauss.envs.quick_copies import copy_quickly
from sb3_gauss.envs.wrapping import needs_reset, wrap_env
from sb3_gauss.finite import NonFiniteError, check_transition
from sb3_gauss.keys import join_keys, split_keys
from sb3_gauss.networks.modes import has_replaced_method
from sb3_gauss.networks.network import Preprocessor
from sb3_gauss.policies.base import ConfiguredPolicy
from sb3_gauss.storage.archives import STAMP, inspect_archive, stamp
from sb3_gauss.storage.files import writing
from sb3_gauss.storage.migrations import added_since_first_release, migrate_options
from sb3_gauss.storage.training_wrappers import TrainingWrappers


def check_schedule(name: str, value: Any, *, above: bool = False) -> Any:
    """Return a number of at least 0, or a function of the remaining progress that starts at one."""
    number = check_number(name, value(1.0) if callable(value) else value, 0, above=above)
    return value if callable(value) else number


def is_silent(callback: BaseCallback) -> bool:
    """Tell whether ``callback`` is what SB3 uses in place of none. No step then has to prepare its ``locals``."""
    return type(callback) is ConvertCallback and callback.callback is None


class Algorithm(BaseAlgorithm):
    """A mixin that comes before the SB3 class. ``_setup_model`` and ``_setup_learn`` call its ``_begin`` methods."""

    name: ClassVar[str]
    policy: ConfiguredPolicy
    policy_kwargs: dict[str, Any]
    device: th.device
    precision: str
    compile: bool | str
    critic_learning_rate: Any

    _wrap_env = staticmethod(wrap_env)
    _replaced_at_load: list[str] | None = None  # while `load` sets the model up: the arguments that it was given

    @property
    def compiled(self) -> bool:
        """Whether the last update ran compiled."""
        return self._trainer.path in ("direct", "guarded")

    def check_arguments(self) -> None:
        """Refuse arguments that are out of range, and resolve those whose default depends on others.

        It runs before the networks are built, both in the constructor and in ``load``, which can replace any argument.
        """
        self.learning_rate = check_schedule("learning_rate", self.learning_rate)  # the Zoo's enjoy passes 0
        if self.critic_learning_rate is not None:
            self.critic_learning_rate = check_schedule("critic_learning_rate", self.critic_learning_rate)
        check_choice("precision", self.precision, ("float32", "bfloat16", "auto"))
        check_bool_or_auto("compile", self.compile)
        self._check_policy_kwargs(self.policy_kwargs)
        if self.policy_kwargs.pop("use_sde", False) and not self.use_sde:  # SB3's SAC writes it into the caller's dict
            raise ValueError(f"policy_kwargs has use_sde. Pass it to the algorithm: {self.name}(..., use_sde=True).")

    @classmethod
    def _check_policy_kwargs(cls, options: object) -> None:
        if not isinstance(options, dict):
            raise ValueError(f"policy_kwargs={options!r} is not valid. Give a dict of the policy's options.")
        for name in {"precision", "compile"}.intersection(options):
            raise ValueError(f"policy_kwargs has {name}. Pass it to the algorithm: {cls.name}(..., {name}=...).")

    def _was_given(self, name: str) -> bool:
        """Tell whether an argument comes from the user's call, and not from an archive."""
        return self._replaced_at_load is None or name in self._replaced_at_load

    def _refuse_unknown(self, names: Iterable[str]) -> None:
        for name in {"policy_delay", "target_policy_noise", "target_noise_clip"}.intersection(names):
            cure = "Set it as an attribute of your class" if hasattr(self, name) else "Remove it"
            raise ValueError(f"{name} is an argument of TD3, and not of {type(self).__name__}. {cure}.")
        if "use_sde" in names:
            raise ValueError(f"{type(self).__name__} has no use_sde. Use SAC for gSDE, or pass noise_color=1 instead.")
        for name in names:
            check_keys(f"{type(self).__name__}(...)", [name], accepted_arguments(type(self)).keys() - {name})

    def _begin_setup(self) -> dict[str, Any]:
        """Check the arguments, and return the options to build the policy with."""
        if not hasattr(self, "action_space"):
            raise ValueError(f"{self.name} needs an environment. Pass env, or use {self.name}.load.")
        replaced = self._replaced_at_load
        if replaced is None:
            self._training_wrappers = TrainingWrappers(self._environment())
        else:
            self.policy_kwargs = migrate_options(self.policy_class, self.policy_kwargs)
        try:
            self.check_arguments()
        except ValueError as error:
            if replaced is None or any(name in str(error) for name in replaced):
                raise
            warnings.warn(f"The model was saved with an argument out of range. {error}", stacklevel=5)
        acting = Acting(self._act, self._unread_by_actor, sets_mode=isinstance(self, OffPolicyAlgorithm))
        self._trainer = Trainer(type(self).__name__, self.device, acting, self._bookkeeping)
        setattr(self, STAMP, stamp(self.name, type(self)))
        return dict(self.policy_kwargs, precision=resolve_precision(self.precision, self.device))

    @abstractmethod
    def _act(self, inputs: Any) -> list[th.Tensor]:
        """Return the actions of a step, and anything else that the rollout keeps. This may be compiled."""

    @abstractmethod
    def _unread_by_actor(self) -> list[object]:
        """Return the parts of the policy that :meth:`_act` does not depend on."""

    def _bookkeeping(self) -> list[object]:
        return [self._trainer, *self.policy.bookkeeping()]

    def _is_built_in(self) -> bool:
        """Tell whether the model has none of a user's methods: from a subclass, or set on its class or on itself."""
        parts = (part for base in type(self).__mro__ for part in vars(base).values())
        return not has_replaced_method(self) and all(map(is_plain, parts))

    def _check_step(self, observation: Any, reward: np.ndarray | None) -> None:
        """Refuse what the environment has returned if it is not finite, or if a graph would misread it."""
        check_transition(observation, reward, self.num_timesteps, self._vec_normalize_env)
        for key, sizes in self._n_classes.items():
            found = split_keys(observation)[key].reshape(-1, len(sizes))
            if ((found < 0) | (found >= sizes)).any():
                raise ValueError(
                    f"The observation at step {self.num_timesteps} has {found.tolist()}, which is outside "
                    f"{split_keys(self.observation_space)[key]}. Fix the environment or its space."
                )

    def _blank_observation(self) -> Any:
        """Return zeros in the form of the environment's observations, as tensors."""
        parts = split_keys(self._environment().observation_space)
        zeros = {key: np.zeros((self.n_envs, *part.shape), part.dtype) for key, part in parts.items()}
        return obs_as_tensor(join_keys(zeros), self.device)

    def _environment(self) -> VecEnv:
        if self.env is None:
            raise ValueError(f"{self.name} has no environment to learn in. Pass env to load, or call set_env.")
        return self.env

    def _keys_of_vec_normalize(self) -> Sequence[str | None]:
        """Return the keys of the observation that a ``VecNormalize`` normalises. None stands for all of a Box."""
        outer = self._vec_normalize_env
        return (outer.norm_obs_keys or [None]) if outer and outer.norm_obs else ()

    def _begin_learn(self) -> None:
        self._training_wrappers = TrainingWrappers(self._environment())
        self._n_classes = Preprocessor(self.observation_space, normalize_images=False).classes
        copy_quickly(self._environment())
        self.policy.hand_over.check_observations(self._vec_normalize_env)
        self.policy.statistics.scaled_outside = self._keys_of_vec_normalize()
        if needs_reset(self.env):
            self._last_obs = None

    def _update_info_buffer(self, infos: Any, dones: np.ndarray | None = None) -> None:
        if is_batch(infos):  # build only as many dicts as the log keeps
            ended = infos.ended.nonzero()[0][-self._stats_window_size :]
            infos, dones = [infos.own(index) | {"episode": infos.episode(index)} for index in ended], infos.ended[ended]
        super()._update_info_buffer(infos, dones)

    def _update_current_progress_remaining(self, num_timesteps: int, total_timesteps: int) -> None:
        """Stop at 0. The last steps may overshoot the total, and a linear schedule would then turn negative."""
        super()._update_current_progress_remaining(min(num_timesteps, total_timesteps), total_timesteps)

    def _present_rate(self, rate: float | Schedule | None) -> float | None:
        """Return a learning rate, which may be a schedule, at this point of the run."""
        return rate(self._current_progress_remaining) if callable(rate) else rate

    def _diverged(self) -> NonFiniteError:
        return NonFiniteError(
            f"The gradient is not finite at step {self.num_timesteps}. That update was not applied, so the model is "
            "safe to save. Look for huge rewards or observations, or lower the learning rate."
        )

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_trainer", "_replaced_at_load", "_n_classes"]

    def save(self, path: Any, *args: Any, **kwargs: Any) -> None:
        """Save the model as SB3 does. The old file is replaced only once the new one is complete."""
        with writing(path, "zip") as file:
            super().save(file, *args, **kwargs)

    @classmethod
    def _inspect(cls, path: Any) -> tuple[Any, dict[str, Any]]:
        """Return the real path and the attributes of an archive, after checking that this class can load it."""
        path, saved = inspect_archive(path)
        name = saved[STAMP]["class"]
        if name != cls.name:
            raise ValueError(f"{path} was saved by {name}, not {cls.name}. Use {name}.load or sb3_gauss.load.")
        return path, saved

    @classmethod
    def load(
        cls,
        path: Any,
        env: GymEnv | None = None,
        device: th.device | str = "auto",
        custom_objects: dict[str, Any] | None = None,
        print_system_info: bool = False,
        force_reset: bool = True,
        **kwargs: Any,
    ) -> Self:
        """Load as SB3 does. Keywords replace saved arguments. An archive holds pickles, so open only trusted ones."""
        path, saved = cls._inspect(path)
        check_keys(f"{cls.name}.load(...)", kwargs, [*accepted_arguments(cls), *sorted(saved)])
        cls._check_policy_kwargs({**(custom_objects or {}), **kwargs}.get("policy_kwargs", {}))
        if {**saved, **(custom_objects or {}), **kwargs}.get("use_sde") != saved.get("use_sde"):
            raise ValueError("use_sde decides the actor's weights, so load cannot change it. Build a new model.")
        missing = {name: value for name, value in added_since_first_release(cls).items() if name not in saved}
        replaced = [*kwargs, *(custom_objects or ()), "n_envs", "environment"]
        arguments = missing | kwargs | dict(_replaced_at_load=replaced)
        with warnings.catch_warnings():  # that was said when the model was built
            warnings.filterwarnings("ignore", "The bounds of .* may be a placeholder")
            model = super().load(path, env, device, custom_objects, print_system_info, force_reset, **arguments)
        model._end_load(replaced)
        return model

    def _end_load(self, replaced: list[str]) -> None:
        """Run once the policy has its weights, and with them the options that it was saved with."""
        self._replaced_at_load = None
