# RecurrentPPO with RecurrentGaussPolicy. This file also works with the unmodified RL Zoo:
#   python -m rl_zoo3.train --algo ppo_lstm --env Pendulum-v1 -conf hyperparams/gauss_ppo_lstm.yml
# These settings are starting points. They are not tuned or benchmarked for this policy.

default:
  policy: sb3_gauss.RecurrentGaussPolicy
  n_timesteps: !!float 1e6

Pendulum-v1:
  policy: sb3_gauss.RecurrentGaussPolicy
  n_timesteps: !!float 1e5
  n_envs: 4
  n_steps: 1024
  gamma: 0.9
  learning_rate: !!float 1e-3
  policy_kwargs: {lstm_hidden_size: 64}

HalfCheetah-v5: &mujoco
  policy: sb3_gauss.RecurrentGaussPolicy
  n_timesteps: !!float 1e6
  n_envs: 4
  n_steps: 512
  policy_kwargs: {lstm_hidden_size: 64}
Walker2d-v5: *mujoco
Ant-v5: *mujoco
Hopper-v5: *mujoco
Humanoid-v5: *mujoco
HumanoidStandup-v5: *mujoco
InvertedDoublePendulum-v5: *mujoco
InvertedPendulum-v5: *mujoco
Pusher-v5: *mujoco
Reacher-v5: *mujoco
Swimmer-v5: *mujoco
