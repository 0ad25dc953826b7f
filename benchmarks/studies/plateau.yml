# For suite.py: SAC without two of its defaults, to show what they add to a gait that is already steady.
seeds: 3
steps: 400000
arms:
  uniform: {algo: gauss_sac, tuned: false, hyperparams: {n_envs: 8, recency: 0}}
  uniform_relu: {base: uniform, hyperparams: {policy_kwargs: {activation_fn: relu}}}
