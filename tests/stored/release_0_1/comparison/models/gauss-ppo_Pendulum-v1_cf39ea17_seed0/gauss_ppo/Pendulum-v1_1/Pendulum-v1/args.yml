!!python/object/apply:collections.OrderedDict
- - - algo
    - gauss_ppo
  - - env
    - Pendulum-v1
  - - env_kwargs
    - null
  - - seed
    - 0
