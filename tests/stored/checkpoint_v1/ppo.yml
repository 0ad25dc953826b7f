default:
  policy: MlpPolicy
  n_timesteps: 256
  n_steps: 32
  batch_size: 32
  n_epochs: 1
  learning_rate: lin_1e-2
  normalize: true
  policy_kwargs: dict(net_arch=[4], activation_fn=nn.ELU)
