# D2TD3 for `sb3-gauss train --algo d2td3`. What an entry leaves out has the constructor's default.

# The constructor's defaults, with a longer warm-up. Never run in a study.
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
  n_steps: 3
  batch_size: 128
  policy_kwargs: dict(net_arch=[64, 64])

# One setting for all MuJoCo tasks, from benchmarks/studies/tuning.yml. Run for 100,000 steps and no more, by
# off_policy.yml beside it.
HalfCheetah-v5: &mujoco
  policy: MlpPolicy
  n_timesteps: !!float 1e6
  learning_starts: 2000
Walker2d-v5: *mujoco

# Never run.
Hopper-v5: *mujoco
Ant-v5: *mujoco
Humanoid-v5: *mujoco
HumanoidStandup-v5: *mujoco
Swimmer-v5: *mujoco
Reacher-v5: *mujoco
Pusher-v5: *mujoco
InvertedPendulum-v5: *mujoco
InvertedDoublePendulum-v5: *mujoco
