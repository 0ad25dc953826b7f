# MPO for `sb3-gauss train --algo mpo`. What an entry leaves out has the constructor's default.

# The constructor's defaults, with a longer warm-up. Run by benchmarks/studies/lunar_lander.yml.
default:
  policy: MlpPolicy
  n_timesteps: !!float 1e6
  learning_starts: 1000

# Run by benchmarks/studies/pendulum_off_policy.yml.
Pendulum-v1:
  policy: MlpPolicy
  n_timesteps: 10000
  learning_starts: 1000
  gamma: 0.98
  tau: 0.02
  batch_size: 128
  target_kl_std: !!float 1e-4
  policy_kwargs: dict(net_arch=[64, 64])

# Run by benchmarks/studies/cartpole_mpo.yml. With two actions, the default target_kl makes the policy greedy before
# the critic is right, and about every second seed then sticks below 400.
CartPole-v1:
  policy: MlpPolicy
  n_timesteps: 100000
  learning_starts: 1000
  learning_rate: lin_1e-3
  n_envs: 16
  buffer_size: 10000
  batch_size: 128
  n_steps: 25
  tau: 0.05
  target_kl: 0.003
  dual_learning_rate: 0.05
  actor_target_interval: 200
  policy_kwargs: dict(net_arch=[64, 64])

# One setting for all MuJoCo tasks, from benchmarks/studies/tuning.yml. Run for 100,000 steps and no more, by
# off_policy.yml and humanoid.yml beside it.
HalfCheetah-v5: &mujoco
  policy: MlpPolicy
  n_timesteps: !!float 1e6
  learning_starts: 2000
Walker2d-v5: *mujoco
Humanoid-v5: *mujoco

# Never run.
Hopper-v5: *mujoco
Ant-v5: *mujoco
HumanoidStandup-v5: *mujoco
Swimmer-v5: *mujoco
Reacher-v5: *mujoco
Pusher-v5: *mujoco
InvertedPendulum-v5: *mujoco
InvertedDoublePendulum-v5: *mujoco
