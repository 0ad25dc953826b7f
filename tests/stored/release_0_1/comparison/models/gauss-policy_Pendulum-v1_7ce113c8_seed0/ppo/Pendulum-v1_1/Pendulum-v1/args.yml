!!python/object/apply:collections.OrderedDict
- - - algo
    - ppo
  - - env
    - Pendulum-v1
  - - env_kwargs
    - null
  - - seed
    - 0
