!!python/object/apply:collections.OrderedDict
- - - n_epochs
    - 2
  - - n_steps
    - 512
  - - n_timesteps
    - 1050
  - - policy
    - sb3_gauss.GaussPolicy
