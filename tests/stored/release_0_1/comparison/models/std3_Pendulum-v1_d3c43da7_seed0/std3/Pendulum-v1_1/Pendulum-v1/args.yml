!!python/object/apply:collections.OrderedDict
- - - algo
    - std3
  - - env
    - Pendulum-v1
  - - env_kwargs
    - null
  - - seed
    - 0
