default:
  policy: MlpPolicy
  n_timesteps: 256
  learning_starts: 200
  buffer_size: 300
  batch_size: 8
  train_freq: 4
  policy_kwargs: {net_arch: [4]}
