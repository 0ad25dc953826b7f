# MPO for `sb3-gauss train --algo mpo`. What an entry leaves out has the constructor's default.

# One setting for all tasks. Unless -conf names this file, the policy follows the observations, and a goal task gets HER.
default:
  policy: MlpPolicy
  n_timesteps: !!float 1e6

Pendulum-v1:
  policy: MlpPolicy
  n_timesteps: 10000

# With two actions, the default target_kl makes the policy greedy before the critic is right.
CartPole-v1:
  policy: MlpPolicy
  n_timesteps: 100000
  learning_starts: 1000
  learning_rate: lin_1e-3
  n_envs: 16
  buffer_size: 10000
  n_steps: 25
  tau: 0.05
  target_kl: 0.003
  dual_learning_rate: 0.05
  actor_target_interval: 200
  policy_kwargs: dict(net_arch=[64, 64], n_critics=1, norm="layer", n_atoms=None)
