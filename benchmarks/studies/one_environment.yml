# For suite.py: our SAC with its defaults where each step counts, so with one environment and one update for each step.
seeds: 3
steps: 100000
arms:
  gauss_sac: {algo: gauss_sac, tuned: false, hyperparams: {n_envs: 1}}
