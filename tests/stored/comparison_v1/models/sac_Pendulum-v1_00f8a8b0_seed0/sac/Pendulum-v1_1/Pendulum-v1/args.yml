!!python/object/apply:collections.OrderedDict
- - - algo
    - sac
  - - env
    - Pendulum-v1
  - - env_kwargs
    - null
  - - seed
    - 0
