!!python/object/apply:collections.OrderedDict
- - - learning_starts
    - 1000
  - - n_timesteps
    - 1050
  - - policy
    - MlpPolicy
  - - policy_kwargs
    - net_arch:
      - 16
