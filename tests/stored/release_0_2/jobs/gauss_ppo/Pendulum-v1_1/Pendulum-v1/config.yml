!!python/object/apply:collections.OrderedDict
- - - n_timesteps
    - 4096
  - - policy
    - sb3_gauss.GaussPolicy
