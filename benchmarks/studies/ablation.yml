# Our PPO with its defaults, and with one option of its policy changed at a time.
envs: [HalfCheetah-v5, Walker2d-v5]
seeds: 3
steps: 200000
baseline: base
arms:
  base: {algo: gauss_ppo, tuned: false, hyperparams: {n_envs: 8, n_steps: 256}}
  no_normalization: {base: base, hyperparams: {policy_kwargs: {normalize_observations: false}}}
  squashed: {base: base, hyperparams: {policy_kwargs: {distribution: squashed}}}
  clipped: {base: base, hyperparams: {policy_kwargs: {distribution: clipped}}}
  beta: {base: base, hyperparams: {policy_kwargs: {distribution: beta}}}
  softplus: {base: base, hyperparams: {policy_kwargs: {parameterization: softplus}}}
  log_var: {base: base, hyperparams: {policy_kwargs: {parameterization: log_var}}}
  std_head: {base: base, hyperparams: {policy_kwargs: {std_source: head}}}
