# The defaults of release 0.1, whose checkpoints and comparison folders record none. Never change this file.

# Constructors.
gauss_ppo:
  <<: &ppo {use_sde: false, sde_sample_freq: -1, learning_rate: 0.0003, n_epochs: 10, gamma: 0.99, gae_lambda: 0.95,
    clip_range: 0.2, clip_range_vf: null, normalize_advantage: true, ent_coef: 0.0, vf_coef: 0.5, max_grad_norm: 0.5,
    target_kl: null}
  rollout_buffer_class: null
  rollout_buffer_kwargs: null
  n_steps: 2048
  batch_size: 64
gauss_ppo_lstm: {<<: *ppo, n_steps: 128, batch_size: 128}
mpo:
  <<: &off_policy {buffer_size: 1000000, learning_starts: 100, batch_size: 256, tau: 0.005, gamma: 0.99,
    train_freq: 1, gradient_steps: 1, action_noise: null, replay_buffer_class: null, replay_buffer_kwargs: null,
    optimize_memory_usage: false, n_steps: null, learning_rate: 0.001, critic_learning_rate: null, reward_scale: 1.0,
    precision: float32}
  n_action_samples: null
  target_kl: 0.1
  target_kl_mean: null
  target_kl_std: null
  target_kl_penalty: null
  dual_learning_rate: 0.01
  actor_target_interval: 25
virel: {<<: *off_policy, temperature: residual, residual_scale: null, policy_delay: 2}
d2td3: {<<: *off_policy, policy_delay: 2, target_policy_noise: 0.0, target_noise_clip: 0.5, exploration_std: 0.1,
  weight_std: 0.01, smooth_target: true}
std3: {<<: *off_policy, policy_delay: 2, target_policy_noise: 0.0, target_noise_clip: 0.5, exploration_std: 0.1,
  weight_std: 0.04, n_weight_samples: 5}
nastd3: {<<: *off_policy, policy_delay: 2, target_policy_noise: 0.0, target_noise_clip: 0.5, exploration_std: 0.1,
  gumbel_temperature: [1.0, 0.3]}

# Policies.
GaussPolicy: &gauss {distribution: gaussian, distribution_kwargs: null, covariance: diagonal, std_source: global,
  parameterization: log_std, std_init: 0.5, std_bounds: null, std_schedule: null, action_scale: auto,
  mean_activation: null, sample_prob: 1.0, net_arch: {pi: [64, 64], vf: [64, 64]}, layer_norm: true,
  activation_fn: relu, weight_init: orthogonal, normalize_observations: true}
RecurrentGaussPolicy: *gauss
MPOPolicy:
  <<: &networks {net_arch: {pi: [256, 256], qf: [256, 256]}, layer_norm: true, activation_fn: relu,
    weight_init: torch, normalize_observations: true, share_features_extractor: false}
  n_critics: 1
  covariance: diagonal
  std_source: head
  parameterization: softplus
  std_init: 0.5
  std_bounds: null
  std_schedule: null
VIRELPolicy: {<<: *networks, n_critics: 2, covariance: diagonal, std_source: head, parameterization: log_std,
  std_init: 0.5, std_bounds: [0.0001, 5.0], std_schedule: null}
D2TD3Policy: {<<: *networks, n_critics: 2}
STD3Policy: {<<: *networks, n_critics: 2}
NASTD3Policy: {<<: *networks, n_critics: 2, n_cells: 2, operations: [tanh, relu, elu, selu, zero]}

# Shipped entries.
gauss_ppo.yml:
  default: {policy: sb3_gauss.GaussPolicy, n_timesteps: 1000000.0}
  Pendulum-v1: {policy: sb3_gauss.GaussPolicy, n_timesteps: 100000.0, n_envs: 8, n_steps: 128, batch_size: 256,
    gamma: 0.95, gae_lambda: 0.9, learning_rate: lin_2e-3}
  HalfCheetah-v5: &gauss_ppo_mujoco {policy: sb3_gauss.GaussPolicy, n_timesteps: 1000000.0, n_envs: 4, n_steps: 512}
  Walker2d-v5: *gauss_ppo_mujoco
  Ant-v5: *gauss_ppo_mujoco
  Hopper-v5: *gauss_ppo_mujoco
  Humanoid-v5: *gauss_ppo_mujoco
  HumanoidStandup-v5: *gauss_ppo_mujoco
  InvertedDoublePendulum-v5: *gauss_ppo_mujoco
  InvertedPendulum-v5: *gauss_ppo_mujoco
  Pusher-v5: *gauss_ppo_mujoco
  Reacher-v5: *gauss_ppo_mujoco
  Swimmer-v5: *gauss_ppo_mujoco
gauss_ppo_lstm.yml:
  default: {policy: sb3_gauss.RecurrentGaussPolicy, n_timesteps: 1000000.0}
  Pendulum-v1: {policy: sb3_gauss.RecurrentGaussPolicy, n_timesteps: 100000.0, n_envs: 4, n_steps: 1024, gamma: 0.9,
    learning_rate: 0.001, policy_kwargs: {lstm_hidden_size: 64}}
  HalfCheetah-v5: &gauss_ppo_lstm_mujoco {policy: sb3_gauss.RecurrentGaussPolicy, n_timesteps: 1000000.0, n_envs: 4,
    n_steps: 512, policy_kwargs: {lstm_hidden_size: 64}}
  Walker2d-v5: *gauss_ppo_lstm_mujoco
  Ant-v5: *gauss_ppo_lstm_mujoco
  Hopper-v5: *gauss_ppo_lstm_mujoco
  Humanoid-v5: *gauss_ppo_lstm_mujoco
  HumanoidStandup-v5: *gauss_ppo_lstm_mujoco
  InvertedDoublePendulum-v5: *gauss_ppo_lstm_mujoco
  InvertedPendulum-v5: *gauss_ppo_lstm_mujoco
  Pusher-v5: *gauss_ppo_lstm_mujoco
  Reacher-v5: *gauss_ppo_lstm_mujoco
  Swimmer-v5: *gauss_ppo_lstm_mujoco
mpo.yml:
  default: {policy: MlpPolicy, n_timesteps: 1000000.0, learning_starts: 1000}
  Pendulum-v1: {policy: MlpPolicy, n_timesteps: 10000, learning_starts: 1000, gamma: 0.98, tau: 0.02, batch_size: 128,
    target_kl_std: 0.0001, policy_kwargs: 'dict(net_arch=[64, 64])'}
  CartPole-v1: {policy: MlpPolicy, n_timesteps: 100000, learning_starts: 1000, learning_rate: lin_1e-3, n_envs: 16,
    buffer_size: 10000, batch_size: 128, n_steps: 25, tau: 0.05, target_kl: 0.003, dual_learning_rate: 0.05,
    actor_target_interval: 200, policy_kwargs: 'dict(net_arch=[64, 64])'}
  HalfCheetah-v5: &mpo_mujoco {policy: MlpPolicy, n_timesteps: 1000000.0, learning_starts: 2000}
  Walker2d-v5: *mpo_mujoco
  Humanoid-v5: *mpo_mujoco
  Hopper-v5: *mpo_mujoco
  Ant-v5: *mpo_mujoco
  HumanoidStandup-v5: *mpo_mujoco
  Swimmer-v5: *mpo_mujoco
  Reacher-v5: *mpo_mujoco
  Pusher-v5: *mpo_mujoco
  InvertedPendulum-v5: *mpo_mujoco
  InvertedDoublePendulum-v5: *mpo_mujoco
virel.yml:
  default: {policy: MlpPolicy, n_timesteps: 1000000.0, learning_starts: 1000}
  Pendulum-v1: {policy: MlpPolicy, n_timesteps: 10000, learning_starts: 1000, gamma: 0.98, tau: 0.02, n_steps: 3,
    residual_scale: 0.002, batch_size: 128, policy_kwargs: 'dict(net_arch=[64, 64])'}
  HalfCheetah-v5: *mpo_mujoco
  Walker2d-v5: *mpo_mujoco
  Humanoid-v5: *mpo_mujoco
  Hopper-v5: *mpo_mujoco
  Ant-v5: *mpo_mujoco
  HumanoidStandup-v5: *mpo_mujoco
  Swimmer-v5: *mpo_mujoco
  Reacher-v5: *mpo_mujoco
  Pusher-v5: *mpo_mujoco
  InvertedPendulum-v5: *mpo_mujoco
  InvertedDoublePendulum-v5: *mpo_mujoco
d2td3.yml: &d2td3_entries
  default: {policy: MlpPolicy, n_timesteps: 1000000.0, learning_starts: 1000}
  Pendulum-v1: {policy: MlpPolicy, n_timesteps: 10000, learning_starts: 1000, gamma: 0.98, tau: 0.02, n_steps: 3,
    batch_size: 128, policy_kwargs: 'dict(net_arch=[64, 64])'}
  HalfCheetah-v5: *mpo_mujoco
  Walker2d-v5: *mpo_mujoco
  Hopper-v5: *mpo_mujoco
  Ant-v5: *mpo_mujoco
  Humanoid-v5: *mpo_mujoco
  HumanoidStandup-v5: *mpo_mujoco
  Swimmer-v5: *mpo_mujoco
  Reacher-v5: *mpo_mujoco
  Pusher-v5: *mpo_mujoco
  InvertedPendulum-v5: *mpo_mujoco
  InvertedDoublePendulum-v5: *mpo_mujoco
std3.yml: *d2td3_entries
nastd3.yml: *d2td3_entries
