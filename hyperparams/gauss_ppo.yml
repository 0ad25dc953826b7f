# PPO with GaussPolicy. This file also works with the unmodified RL Zoo, which trains SB3's PPO with SB3's defaults:
#   python -m rl_zoo3.train --algo ppo --env HalfCheetah-v5 -conf hyperparams/gauss_ppo.yml
# The policy normalises its own observations, so no entry needs `normalize`.

# For any other environment: the constructor's defaults.
default:
  policy: sb3_gauss.GaussPolicy
  n_timesteps: !!float 1e6

# The constructor's defaults, for fewer steps.
Pendulum-v1: &small
  policy: sb3_gauss.GaussPolicy
  n_timesteps: !!float 1e5
CartPole-v1: *small

# The constructor's defaults, with the 2048 steps of a rollout taken from 8 environments, which is faster than from one.
# These five tasks are measured in benchmarks/studies/ppo.yml.
HalfCheetah-v5: &mujoco
  policy: sb3_gauss.GaussPolicy
  n_timesteps: !!float 1e6
  n_envs: 8
  n_steps: 256
Walker2d-v5: *mujoco
Hopper-v5: *mujoco
Ant-v5: *mujoco
Humanoid-v5: *mujoco

# The same settings, which are not tuned or benchmarked on the following tasks.
HumanoidStandup-v5: *mujoco
InvertedDoublePendulum-v5: *mujoco
InvertedPendulum-v5: *mujoco
Pusher-v5: *mujoco
Reacher-v5: *mujoco
Swimmer-v5: *mujoco
