# VIREL for `sb3-gauss train --algo virel`. What an entry leaves out has the constructor's default.

# One setting for all tasks. Unless -conf names this file, the policy follows the observations, and a goal task gets HER.
default:
  policy: MlpPolicy
  n_timesteps: !!float 1e6

Pendulum-v1:
  policy: MlpPolicy
  n_timesteps: 10000
