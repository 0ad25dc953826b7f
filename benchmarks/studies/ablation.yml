# GaussPolicy, one option at a time. PPO has SB3's default hyperparameters, its 2048 steps taken from 4 environments.
# The base arm spells out its options, so that the study keeps its meaning if a default changes.
envs: [HalfCheetah-v5, Walker2d-v5]
seeds: [100, 101, 102]
steps: 200000
baseline: base
arms:
  base:
    algo: ppo
    tuned: false
    hyperparams:
      policy: sb3_gauss.GaussPolicy
      n_envs: 4
      n_steps: 512
      policy_kwargs:
        distribution: gaussian
        std_source: global
        parameterization: log_std
        std_init: 0.5
        layer_norm: true
        activation_fn: relu
        normalize_observations: true
  stock_vec_normalize:
    algo: ppo
    tuned: false
    hyperparams:
      n_envs: 4
      n_steps: 512
      normalize: true
      policy_kwargs: {log_std_init: -0.6931} # a std of 0.5
  no_layer_norm: {base: base, hyperparams: {policy_kwargs: {layer_norm: false, activation_fn: tanh}}}
  no_normalization: {base: base, hyperparams: {policy_kwargs: {normalize_observations: false}}}
  std_init_1: {base: base, hyperparams: {policy_kwargs: {std_init: 1.0}}}
  std_fixed: {base: base, hyperparams: {policy_kwargs: {std_source: fixed}}}
  std_head: {base: base, hyperparams: {policy_kwargs: {std_source: head}}}
  std_tower: {base: base, hyperparams: {policy_kwargs: {std_source: tower}}}
  log_var: {base: base, hyperparams: {policy_kwargs: {parameterization: log_var}}}
  softplus: {base: base, hyperparams: {policy_kwargs: {parameterization: softplus}}}
  squashed: {base: base, hyperparams: {policy_kwargs: {distribution: squashed}}}
  clipped: {base: base, hyperparams: {policy_kwargs: {distribution: clipped}}}
  beta: {base: base, hyperparams: {policy_kwargs: {distribution: beta}}}
