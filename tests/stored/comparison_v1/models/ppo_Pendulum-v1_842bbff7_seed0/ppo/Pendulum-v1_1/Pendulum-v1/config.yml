!!python/object/apply:collections.OrderedDict
- - - n_epochs
    - 1
  - - n_steps
    - 128
  - - n_timesteps
    - 256
  - - policy
    - MlpPolicy
  - - policy_kwargs
    - activation_fn: !!python/name:torch.nn.modules.activation.ELU ''
      net_arch:
      - 4
