"""``RecurrentGaussPolicy``: the action head and the options of ``GaussPolicy``, after sb3-contrib's LSTM."""

from collections.abc import Collection, Mapping
from typing import Any, ClassVar

import numpy as np
import torch as th
from gymnasium import spaces
from sb3_contrib.common.recurrent.policies import RecurrentActorCriticPolicy
from sb3_contrib.common.recurrent.type_aliases import RNNStates
from stable_baselines3.common.type_aliases import PyTorchObs, Schedule

from sb3_gauss.checks import check_bool, check_int, check_keys
from sb3_gauss.policies.on_policy import OnPolicyBase
from sb3_gauss.policies.stock_loop import check_each_step


def _check_lstm_kwargs(name: str, value: object) -> dict[str, Any]:
    if value is not None and not isinstance(value, Mapping):
        raise ValueError(f"{name}={value!r} is not valid. Give a dict of arguments for nn.LSTM.")
    check_keys(name, value or {}, ("bias", "dropout"))  # the others change shapes that sb3-contrib relies on
    return dict(value or {})


_LSTM_CHECKS: dict[str, Any] = {
    "lstm_hidden_size": check_int,
    "n_lstm_layers": check_int,
    "shared_lstm": check_bool,
    "enable_critic_lstm": check_bool,
    "lstm_kwargs": _check_lstm_kwargs,
}
_MAX_PADDED_LOG_PROB = 40.0


class RecurrentGaussPolicy(OnPolicyBase, RecurrentActorCriticPolicy):
    """The policy for ``RecurrentPPO``. It takes every option of :class:`GaussPolicy`; the MLPs follow the LSTM.

    :param lstm_hidden_size: the width of each LSTM layer
    :param n_lstm_layers: the number of LSTM layers
    :param shared_lstm: whether the critic reads the actor's LSTM, which needs ``enable_critic_lstm=False``
    :param enable_critic_lstm: whether the critic has an LSTM of its own
    :param lstm_kwargs: ``bias`` and ``dropout``, for ``nn.LSTM``
    """

    option_keys: ClassVar[Collection[str]] = (*OnPolicyBase.option_keys, *_LSTM_CHECKS)
    serves: ClassVar[str] = "RecurrentPPO; PPO, A2C and TRPO take GaussPolicy"

    def _construct(
        self, observation_space: spaces.Space, action_space: spaces.Space, lr_schedule: Schedule, **stock: Any
    ) -> None:
        given = self._options
        lstm = {name: check(name, given[name]) for name, check in _LSTM_CHECKS.items() if name in given}
        if lstm.get("shared_lstm") and (
            lstm.get("enable_critic_lstm", True) or not given.get("share_features_extractor", True)
        ):
            raise ValueError("shared_lstm=True needs enable_critic_lstm=False and share_features_extractor=True.")
        super()._construct(observation_space, action_space, lr_schedule, **stock, **lstm)
        if self.actor_space is not self.critic_space:
            self._resize_critic(int(self.vf_features_extractor.features_dim), lr_schedule)

    def _resize_critic(self, features_dim: int, lr_schedule: Schedule) -> None:
        """Rebuild the critic's first layer, which sb3-contrib has sized for the actor's features."""
        width, layers = self.lstm_actor.hidden_size, self.lstm_actor.num_layers
        if self.lstm_critic is None:
            self.critic = th.nn.Linear(features_dim, width)
        else:
            self.lstm_critic = th.nn.LSTM(features_dim, width, layers, **self.lstm_kwargs)
        self.optimizer = self.optimizer_class(self.parameters(), lr=lr_schedule(1), **self.optimizer_kwargs)  # type: ignore[call-arg]
        check_each_step(self.optimizer)

    def _build(self, lr_schedule: Schedule) -> None:
        self.features_dim = int(self.features_dim)  # nn.LSTM refuses the NumPy integer of discrete observations
        super()._build(lr_schedule)

    def input_layers(self) -> list[th.nn.Module]:
        return [layer for layer in (self.lstm_actor, self.lstm_critic, self.critic) if layer is not None]

    def _trunk_input_dims(self) -> tuple[int, int]:
        return self.lstm_output_dim, self.lstm_output_dim

    def forward(  # type: ignore[override]
        self,
        obs: th.Tensor,
        lstm_states: RNNStates | None = None,
        episode_starts: th.Tensor | None = None,
        deterministic: bool = False,
    ) -> tuple[th.Tensor, th.Tensor, th.Tensor, RNNStates]:
        if lstm_states is None:
            raise self._wrong_algorithm()
        return self._stock_forward(obs, lstm_states, episode_starts, deterministic=deterministic)

    def evaluate_actions(  # type: ignore[override]
        self, obs: th.Tensor, actions: th.Tensor, lstm_states: RNNStates, episode_starts: th.Tensor
    ) -> tuple[th.Tensor, th.Tensor, th.Tensor]:
        if isinstance(self.action_space, spaces.MultiBinary):
            actions = actions.float()  # the recurrent buffer returns int8, which Bernoulli.log_prob refuses
        values, log_prob, entropy = super().evaluate_actions(obs, actions, lstm_states, episode_starts)
        # RecurrentPPO pads observations, actions and old log-probabilities with 0, and masks only after it has taken
        # exp(log_prob). A narrow density would overflow there, and 0 * inf is NaN.
        parts = [actions, *(obs.values() if isinstance(obs, dict) else [obs])]
        padded = ~th.stack([part.reshape(len(actions), -1).any(1).bool() for part in parts]).any(0)
        return values, th.where(padded, log_prob.clamp(max=_MAX_PADDED_LOG_PROB), log_prob), entropy

    def std(
        self,
        observation: np.ndarray | dict[str, np.ndarray],
        state: tuple[np.ndarray, ...] | None = None,
        episode_start: np.ndarray | None = None,
    ) -> np.ndarray:
        """Return the std of each action dimension, in normalised units, before squashing or clipping.

        :param observation: one observation or a batch, as for ``predict``
        :param state: the LSTM's state, as for ``predict``; None is the start of an episode
        :param episode_start: for each environment, whether to reset that state
        """

        def outputs(obs: PyTorchObs) -> Any:
            features = self.actor_features(obs)
            zeros = np.zeros((self.lstm_actor.num_layers, len(features), self.lstm_actor.hidden_size))
            hidden, cell = (features.new_tensor(part) for part in ((zeros, zeros) if state is None else state))
            starts = features.new_tensor(np.zeros(len(features)) if episode_start is None else episode_start)
            output, _ = self._process_sequence(features, (hidden, cell), starts, self.lstm_actor)
            return self.action_net(self.mlp_extractor.forward_actor(output), all_outputs=True)

        return self._std(observation, outputs)
