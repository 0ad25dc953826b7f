!!python/object/apply:collections.OrderedDict
- - - algo
    - mpo
  - - env
    - Pendulum-v1
  - - env_kwargs
    - null
  - - seed
    - 0
