# For suite.py: the weighting of inputs, on and off.
seeds: 3
steps: 200704
arms:
  sac_unweighted: {base: sac, hyperparams: {policy_kwargs: {normalize_observations: {weighted: false}}}}
  sac: {algo: gauss_sac, tuned: false, hyperparams: {n_envs: 8}}
  ppo_unweighted: {base: ppo, hyperparams: {policy_kwargs: {normalize_observations: {weighted: false}}}}
  ppo: {algo: gauss_ppo, tuned: false, hyperparams: {n_envs: 8, n_steps: 256}}
