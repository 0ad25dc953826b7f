"""Proximal Policy Optimization (Schulman et al. 2017), with a faster rollout and a compiled update."""

import copy
import math
import warnings
from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from typing import Any, ClassVar

import numpy as np
import stable_baselines3 as sb3
import torch as th
from gymnasium import spaces
from gymnasium.vector import VectorEnv
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.distributions import kl_divergence
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.type_aliases import GymEnv, Schedule
from stable_baselines3.common.utils import explained_variance
from typing_extensions import Self

from sb3_gauss.accelerate.step import Report, Stats, Step
from sb3_gauss.algorithms.common import check_schedule
from sb3_gauss.algorithms.ppo.losses import penalties
from sb3_gauss.algorithms.ppo.minibatches import (
    Minibatch,
    Rollout,
    flat_observations,
    in_chunks,
    is_stock,
    mirrored,
    with_mirror_image,
)
from sb3_gauss.algorithms.ppo.popart import standardized
from sb3_gauss.algorithms.ppo.rates import adapted_factor, split_groups
from sb3_gauss.algorithms.ppo.rollout import Collector
from sb3_gauss.algorithms.ppo.symmetry import parse_symmetry
from sb3_gauss.checks import check_bool, check_choice, check_int, check_number, check_rows, within_memory
from sb3_gauss.envs.wrapping import any_action_bounds, wrap_env
from sb3_gauss.networks.return_scale import ReturnScale
from sb3_gauss.policies.hand_over import Tether
from sb3_gauss.policies.on_policy import GaussPolicy
from sb3_gauss.storage.archives import inspect_archive

_STOCK_POLICIES: dict[object, str] = {policy: name for name, policy in sb3.PPO.policy_aliases.items()}
_SMALL_WORK = 5e7  # the batch size times the number of weights, up to which device="auto" stays on the CPU


def _as_named(policy: str | type, space: spaces.Space, options: dict[str, Any]) -> dict[str, Any]:
    """Return the options under which SB3's name of a policy keeps its meaning. ``GaussPolicy`` goes by the space."""
    if "features_extractor_class" in options:
        return options
    is_image = is_image_space(space, normalized_image=not options.get("normalize_images", True))
    if policy == "CnnPolicy" and not is_image:
        raise ValueError(
            f"'CnnPolicy' needs an image, and {space} is none. Use 'MlpPolicy', or for a float image with its "
            "channels first, pass normalize_images=False in policy_kwargs."
        )
    return options | {"features_extractor_class": FlattenExtractor} if policy == "MlpPolicy" and is_image else options


class PPO(Collector):
    """A faster version of SB3's PPO that always uses :class:`GaussPolicy`.

    It takes SB3's arguments in their order, and the following ones by name.

    :param adaptive_kl: if not None, the actor's learning rate adapts so that each update has about this KL divergence.
        After an update, its factor is multiplied by ``sqrt(adaptive_kl / KL)``, by at most 1.5-fold and within 1/100 to
        100. The factor is saved with the model. ``target_kl`` keeps SB3's meaning
    :param critic_learning_rate: a separate learning rate for the critic, as a number or a schedule. In an
        ``mlp_extractor`` of your own, the critic's parameters must have "value" in their names
    :param normalize_returns: whether the critic learns standardised returns. ``predict_values``, ``clip_range_vf`` and
        ``train/value_loss`` stay in the reward's units, but advantages that are not normalised are divided by the
        returns' std. The critic must end in a plain ``nn.Linear``
    :param separate_clipping: whether ``max_grad_norm`` applies to the actor's and the critic's gradients separately.
        Shared layers count as the actor's
    :param bounds_coef: the weight of a penalty on a mean outside the action range
    :param smoothness_coef: the weight of a penalty on the change of the mean from one observation to the next
    :param symmetry: ``dict(observation=, action=, augment=True, loss_coef=0.0)``, with a mirror for each space. It
        needs raw observations, so not ``VecNormalize``. ``target_kl`` and the log count only the original transitions
    :param precision: "float32", "bfloat16" for the matrix products of the hidden layers, or "auto", which is bfloat16
        if the device supports it in hardware
    :param compile: whether to compile the update. "auto" does so if a compiler works and the run is long enough to
        gain from it. True raises an error if compiling fails
    """

    name = "PPO"
    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = dict.fromkeys(_STOCK_POLICIES.values(), GaussPolicy)
    # SB3 turns these two into schedules when the model is set up.
    clip_range: Any
    clip_range_vf: Any

    _return_scale = (0.0, 0.0)  # the fields of a ReturnScale, which are saved as plain data
    _rate_factor = 1.0  # the factor that adaptive_kl applies to the actor's learning rate

    def __init__(
        self,
        policy: str | type[GaussPolicy],
        env: GymEnv | VectorEnv | str | None,
        learning_rate: float | Schedule = 3e-4,
        n_steps: int = 2048,
        batch_size: int = 64,
        n_epochs: int = 10,
        gamma: float = 0.99,
        gae_lambda: float = 0.92,
        clip_range: float | Schedule = 0.2,
        clip_range_vf: float | Schedule | None = None,
        normalize_advantage: bool = True,
        ent_coef: float = 0.0,
        vf_coef: float = 0.5,
        max_grad_norm: float = 0.5,
        use_sde: bool = False,
        sde_sample_freq: int = -1,
        rollout_buffer_class: type[RolloutBuffer] | None = None,
        rollout_buffer_kwargs: dict[str, Any] | None = None,
        target_kl: float | None = None,
        stats_window_size: int = 100,
        tensorboard_log: str | None = None,
        policy_kwargs: dict[str, Any] | None = None,
        verbose: int = 0,
        seed: int | None = None,
        device: th.device | str = "auto",
        _init_setup_model: bool = True,
        *,
        adaptive_kl: float | None = None,
        critic_learning_rate: float | Schedule | None = None,
        normalize_returns: bool = True,
        separate_clipping: bool = True,
        bounds_coef: float = 0.0,
        smoothness_coef: float = 0.0,
        symmetry: dict[str, Any] | None = None,
        precision: str = "float32",
        compile: bool | str = "auto",
        **unknown: object,
    ) -> None:
        self._refuse_unknown(unknown)
        policy = self._check_policy(_STOCK_POLICIES.get(policy, policy))
        if isinstance(policy_kwargs, Mapping) and "normalize_returns" in policy_kwargs:
            raise ValueError("normalize_returns is an argument of sb3_gauss.PPO. Move it out of policy_kwargs.")
        vec_env = None if env is None else wrap_env(env, verbose)
        if vec_env is not None and isinstance(policy_kwargs, Mapping | None):
            policy_kwargs = _as_named(policy, vec_env.observation_space, dict(policy_kwargs or {}))
        with any_action_bounds(self, vec_env), warnings.catch_warnings():
            # A batch_size above the rollout's size, as in some tuned entries of the Zoo, means one whole batch.
            warnings.filterwarnings("ignore", "You have specified a mini-batch .* after every 0 untruncated")
            super().__init__(
                policy,
                vec_env,  # type: ignore[arg-type]
                learning_rate,
                check_rows("n_steps", n_steps),  # before SB3's assertions, which explain less
                check_int("batch_size", batch_size),
                n_epochs,
                gamma,
                gae_lambda,
                clip_range,
                clip_range_vf,
                normalize_advantage,
                ent_coef,
                vf_coef,
                max_grad_norm,
                use_sde,
                sde_sample_freq,
                rollout_buffer_class,
                rollout_buffer_kwargs,
                target_kl,
                stats_window_size,
                tensorboard_log,
                policy_kwargs,
                verbose,
                seed,
                device,
                _init_setup_model=False,
            )
        self._device_is_auto = device == "auto"
        self.adaptive_kl = adaptive_kl
        self.critic_learning_rate = critic_learning_rate
        self.normalize_returns = normalize_returns
        self.separate_clipping = separate_clipping
        self.bounds_coef = bounds_coef
        self.smoothness_coef = smoothness_coef
        self.symmetry = symmetry
        self.precision = precision
        self.compile = compile
        if _init_setup_model:
            self._setup_model()

    # The update, which is several epochs of gradient steps on a rollout

    def train(self) -> None:
        """Make ``n_epochs`` passes over the rollout."""
        policy, trainer, rollout = self.policy, self._trainer, self._rollout
        obs = flat_observations(rollout.buffer)
        kl_limit = policy.hand_over.kl_limit(policy.clock.steps)
        old = self._distributions(obs) if self.adaptive_kl or kl_limit else []
        tether = Tether(policy.actor_parameters() if kl_limit else [])

        values, returns = rollout.values_and_returns()
        scale = ReturnScale(*self._return_scale).updated(returns, values) if self.normalize_returns else ReturnScale()
        mean, std = (scale.mean, scale.std) if 0 < scale.std < math.inf else (0.0, 1.0)
        progress = self._current_progress_remaining
        clip, value_clip = self.clip_range(progress), self.clip_range_vf(progress) if self.clip_range_vf else 0.0
        batches = self._minibatches(rollout, self.n_epochs, mean, std, (clip, value_clip / std))
        alike = is_stock(rollout.buffer) and rollout.buffer.returns.size % self.batch_size == 0  # all have one size

        policy.start_update()
        trainer.start()
        trainer.doubt()
        self._update_learning_rate(policy.optimizer)  # a subclass may override this to give each group its own rate
        factor = (self._rate_factor if self.adaptive_kl else 1.0) * policy.hand_over.actor_rate
        self.logger.record("train/learning_rate", factor * policy.optimizer.param_groups[0]["lr"])
        in_units = standardized(policy.value_layers()[-1], mean, std) if self.normalize_returns else nullcontext()
        critic_rate = self._present_rate(self.critic_learning_rate)
        with split_groups(policy, factor, critic_rate) as n_actor_parameters, in_units:
            history = trainer.steps(self._step(n_actor_parameters), batches, alike)
        if not trainer.finite:
            raise self._diverged()
        self._return_scale = (scale.mean, scale.std)

        kl = self._kl(obs, old) if old else 0.0
        if self.adaptive_kl:
            # While a cloned policy trains at a reduced rate, the target is reduced too, or this would undo that.
            wanted = self.adaptive_kl * policy.hand_over.actor_rate**2
            self._rate_factor = adapted_factor(self._rate_factor, kl, wanted)
            self.logger.record("train/kl", kl)
        if kl_limit and kl > kl_limit:
            tether.keep(math.sqrt(kl_limit / kl))
        policy.hand_over.count(critic_steps=len(history))
        others = dict(clip_range=clip, explained_variance=explained_variance(values, returns))
        self._log_update(history, std, others | ({"clip_range_vf": value_clip} if self.clip_range_vf else {}))

    def _minibatches(
        self, rollout: Rollout, n_epochs: int, mean: float, std: float, clip_ranges: tuple[float, float]
    ) -> Iterator[Minibatch]:
        symmetry, clips = self._symmetry, th.tensor(clip_ranges, device=self.device)
        optional = dict(
            entropy_loss=self.ent_coef,
            bounds_loss=self.bounds_coef,
            smoothness_loss=self.smoothness_coef,
            symmetry_loss=symmetry.loss_coef if symmetry else 0,
        )
        used = {name: x for name, x in optional.items() if x} | dict(value_loss=self.vf_coef)
        weights = {name: th.tensor(float(x), device=self.device) for name, x in used.items()}
        for batch in rollout.minibatches(n_epochs, self.batch_size, mean, std, pairs=bool(self.smoothness_coef)):
            image = symmetry and mirrored(symmetry.observation, batch.obs, self.observation_space)
            yield Minibatch(*batch[:-3], mirrored_obs=image, clip_ranges=clips, weights=weights)

    def _step(self, n_actor_parameters: int) -> Step:
        split = n_actor_parameters if self.separate_clipping else 0
        return Step(self._objective, [self.policy.optimizer], split=split, max_norm=self.max_grad_norm)

    def _objective(self, batch: Minibatch) -> tuple[th.Tensor, Stats]:
        """Return the loss and its statistics. This may be compiled, so it uses only tensor operations."""
        original, symmetry, (clip, value_clip) = batch, self._symmetry, batch.clip_ranges
        if symmetry is not None and symmetry.augment:
            batch = with_mirror_image(batch, symmetry.mirror_actions(batch.actions))
        values, log_probs, entropy = self.policy.evaluate_actions(batch.obs, batch.actions)
        values, advantages = values.flatten(), batch.advantages
        if self.normalize_advantage and len(advantages) > 1:
            advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
        log_ratio = log_probs - batch.old_log_probs
        ratio = log_ratio.exp()
        policy_loss = -th.minimum(advantages * ratio, advantages * ratio.clamp(1 - clip, 1 + clip)).mean()
        if self.clip_range_vf is not None:
            values = batch.old_values + (values - batch.old_values).clamp(-value_clip, value_clip)
        value_loss = th.nn.functional.mse_loss(values.float(), batch.returns)
        entropy = -log_probs if entropy is None else entropy  # SB3's estimate for a policy that has no closed form
        stats = dict(policy_gradient_loss=policy_loss, value_loss=value_loss, entropy_loss=-entropy.mean())
        stats |= penalties(self.policy, original, symmetry)
        loss = policy_loss
        for name, weight in original.weights.items():
            loss = loss + weight * stats[name]
        with th.no_grad():
            ratio, log_ratio = (x[: original.actions.shape[0]] for x in (ratio, log_ratio))  # drop the mirror images
            stats["clip_fraction"] = ((ratio - 1).abs() > clip).float().mean()
            stats["approx_kl"] = (ratio - 1 - log_ratio).mean()
            if self.target_kl is not None:  # as in SB3, skip the step that exceeds the limit and all later ones
                self._trainer.stop_if(stats["approx_kl"] > 1.5 * self.target_kl)
        return loss, {**stats, "loss": loss}

    def _distributions(self, obs: Any) -> list[Any]:
        return list(in_chunks(self.policy.get_distribution, obs, device=self.device))

    def _kl(self, obs: Any, old: list[Any]) -> float:
        """Return the exact KL divergence from the policy that collected the rollout to the current one."""
        self.policy.eval()
        pairs = zip(old, self._distributions(obs), strict=True)
        if isinstance(self.action_space, spaces.Box):
            return th.cat([before.normalized.kl(after.normalized) for before, after in pairs]).mean().item()
        return th.cat([kl_divergence(*pair).reshape(len(pair[0].mode()), -1).sum(1) for pair in pairs]).mean().item()

    def _log_update(self, history: list[Report], std: float, others: dict[str, float]) -> None:
        """Log the mean of each statistic, but as in SB3 the KL divergence of the last epoch and the last loss."""
        logged = dict(zip(history[0].names, th.stack([x.values for x in history], dim=1).cpu().numpy(), strict=True))
        per_epoch = math.ceil(self.rollout_buffer.returns.size / self.batch_size)
        if self._trainer.applied:  # every epoch was completed, and a custom buffer may yield any number of minibatches
            per_epoch = math.ceil(len(history) / self.n_epochs)
        epochs = math.ceil(len(history) / per_epoch)
        if not self._trainer.applied and self.verbose >= 1:
            print(f"Stopped in epoch {epochs}: a KL divergence of {logged['approx_kl'][-1]:.3f} exceeds target_kl.")
        self._n_updates += epochs
        logged.update(approx_kl=logged["approx_kl"][(epochs - 1) * per_epoch :], loss=logged["loss"][-1:])
        record = {name: float(values.mean(dtype=np.float64)) for name, values in logged.items()} | others
        record["value_loss"] *= std**2
        if hasattr(self.policy, "log_std"):
            record["std"] = self.policy.log_std.exp().mean().item()
        for name, value in record.items():
            self.logger.record(f"train/{name}", float(value))
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")

    # Setting up, saving and loading

    def _check_policy(self, policy: Any) -> str | type[GaussPolicy]:
        if not isinstance(policy, type):
            check_choice("policy", policy, self.policy_aliases)
        elif not issubclass(policy, GaussPolicy):
            raise ValueError(
                f"sb3_gauss.PPO always uses GaussPolicy, not {policy.__name__}. Use 'MlpPolicy' or a subclass "
                "of GaussPolicy here, or SB3's PPO (the Zoo's ppo) for another policy."
            )
        return policy

    def check_arguments(self) -> None:
        super().check_arguments()
        self.n_steps = check_rows("n_steps", self.n_steps)
        self.batch_size = check_int("batch_size", self.batch_size)
        self.n_epochs = check_int("n_epochs", self.n_epochs)
        self.sde_sample_freq = check_int("sde_sample_freq", self.sde_sample_freq, -1)
        self.gamma = check_number("gamma", self.gamma, 0, 1)
        self.gae_lambda = check_number("gae_lambda", self.gae_lambda, 0, 1)
        self.ent_coef = check_number("ent_coef", self.ent_coef)
        self.clip_range = check_schedule("clip_range", self.clip_range)
        if self.clip_range_vf is not None:
            self.clip_range_vf = check_schedule("clip_range_vf", self.clip_range_vf, above=True)
        if self.max_grad_norm != math.inf:
            self.max_grad_norm = check_number("max_grad_norm", self.max_grad_norm, 0)
        for name in ("vf_coef", "bounds_coef", "smoothness_coef"):
            setattr(self, name, check_number(name, getattr(self, name), 0))
        for name in ("target_kl", "adaptive_kl"):
            if getattr(self, name) is not None:
                setattr(self, name, check_number(name, getattr(self, name), 0, above=True))
        if self._was_given("normalize_returns"):
            self.normalize_returns = check_bool("normalize_returns", self.normalize_returns)
        for name in ("normalize_advantage", "separate_clipping"):
            setattr(self, name, check_bool(name, getattr(self, name)))
        if self.smoothness_coef and not isinstance(self.action_space, spaces.Box):
            raise ValueError(f"smoothness_coef needs a Box action space, not {self.action_space}. Remove it.")
        if self.smoothness_coef and self.n_steps < 2:
            raise ValueError("smoothness_coef needs two consecutive steps in a rollout. Raise n_steps.")

    def _setup_model(self) -> None:
        if self._device_is_auto and self.device.type != "cpu" and self._is_small():
            self.device = th.device("cpu")  # as SB3 advises, because a GPU would be slower
        self.policy_kwargs = copy.copy(self.policy_kwargs)  # it may be the caller's
        options, given = self._begin_setup(), self.policy_kwargs
        self.policy_kwargs = options
        with within_memory("n_steps", self.n_steps):
            super()._setup_model()
        self.policy_kwargs = given
        if self.bounds_coef and (not isinstance(self.action_space, spaces.Box) or self.policy.action_net.bounds_mean):
            raise ValueError("bounds_coef has no meaning for a policy whose mean cannot leave the bounds. Remove it.")
        self._symmetry = parse_symmetry(self.symmetry, self.observation_space, self.action_space, self.device)
        if self.normalize_returns:
            self.policy.zero_values()

    def _is_small(self) -> bool:
        """Tell whether the policy is an MLP whose update has too little arithmetic to keep a GPU busy."""
        with th.random.fork_rng([]), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the real policy gives them
            options = {**self.policy_kwargs, "use_sde": self.use_sde}
            policy = self.policy_class(self.observation_space, self.action_space, lambda _: 0.0, **options)
        weights = list(policy.parameters())
        return all(x.dim() <= 2 for x in weights) and self.batch_size * sum(x.numel() for x in weights) <= _SMALL_WORK

    def learn(self, *args: Any, **kwargs: Any) -> Self:
        """Train as SB3's PPO does, with the same arguments, and return self."""
        super().learn(*args, **kwargs)
        self._training_wrappers.update()
        return self

    def _setup_learn(self, total_timesteps: int, *args: Any, **kwargs: Any) -> tuple[int, BaseCallback]:
        self._begin_learn()
        if self._symmetry and self._keys_of_vec_normalize():
            raise ValueError(
                "symmetry mirrors raw observations, and VecNormalize returns normalised ones. "
                "Give it norm_obs=False: the policy normalises observations itself."
            )
        self._trainer.plan(
            self.compile, total_timesteps * self.n_epochs / self.batch_size, self.batch_size, self.policy
        )
        self.policy.stock_loop.compile = self.policy.stock_loop.normalize_returns = False  # this class does both
        if self.use_sde:
            self.policy.action_net.noise_matrices().resize(self.n_envs)
        if self._trainer.will_compile:
            self._rehearse()
        return super()._setup_learn(total_timesteps, *args, **kwargs)

    def _rehearse(self) -> None:
        """Compile the step now, for each size of minibatch in a blank rollout, so that it does not stall an episode."""
        policy, trainer, blank = self.policy, self._trainer, Rollout.blank(self.rollout_buffer, self.batch_size)
        with trainer.rehearsal(policy), policy.as_in_update(), split_groups(policy, 0, 0) as n_actor_parameters:
            for batch in self._minibatches(blank, 1, 0.0, 1.0, (0.0, 0.0)):
                trainer.steps(self._step(n_actor_parameters), [batch])
            self._rehearse_action()

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_symmetry", "_device_is_auto"]

    def _end_load(self, replaced: list[str]) -> None:
        super()._end_load(replaced)
        if self.normalize_returns is None:  # SB3's PPO has saved it, under which this is an option of the policy
            self.normalize_returns = self.policy.stock_loop.normalize_returns

    @classmethod
    def _inspect(cls, path: Any) -> tuple[Any, dict[str, Any]]:
        """Also take an archive of SB3's PPO with ``GaussPolicy``."""
        path, saved = inspect_archive(path, stamped=False)
        if "n_epochs" not in saved or saved["policy_class"].get("__module__", "").startswith("stable_baselines3"):
            raise ValueError(
                f"{path} was not saved by a PPO with GaussPolicy. Load it with the class that saved it, "
                "or convert a stock PPO with sb3_gauss.from_stock."
            )
        return path, saved
