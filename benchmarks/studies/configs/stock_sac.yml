# SB3's SAC with each of our settings that it has. The target entropy is -1/2 for each dimension of the action.
default: &ours
  policy: MlpPolicy
  n_timesteps: 400000
  n_envs: 8
  n_steps: 3
  normalize: {norm_reward: false}
  learning_rate: 0.001
  batch_size: 128
  tau: 0.03
  learning_starts: 8000
  ent_coef: auto_0.1
  policy_kwargs: {net_arch: {pi: [128, 128], qf: [256, 256]}, activation_fn: nn.SiLU}
HalfCheetah-v5: {<<: *ours, target_entropy: -3}
Walker2d-v5: {<<: *ours, target_entropy: -3}
Hopper-v5: {<<: *ours, target_entropy: -1.5}
Ant-v5: {<<: *ours, target_entropy: -4}
Humanoid-v5: {<<: *ours, target_entropy: -8.5}
BipedalWalker-v3: {<<: *ours, target_entropy: -2}
quadruped-walk-v0: {<<: *ours, target_entropy: -6}
finger-turn_hard-v0: {<<: *ours, target_entropy: -1}
MountainCarContinuous-v0: {<<: *ours, target_entropy: -0.5}
cartpole-swingup_sparse-v0: {<<: *ours, target_entropy: -0.5}
