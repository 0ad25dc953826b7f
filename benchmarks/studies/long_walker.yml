# Does a longer horizon or less exploration noise raise the level that our SAC reaches on Walker2d?
envs: [Walker2d-v5]
seeds: [100]
steps: 500000
baseline: sac
arms:
  sac: {algo: gauss_sac, hyperparams: {precision: auto}}
  long_horizon: {base: sac, hyperparams: {gamma: 0.995}}
  low_entropy: {base: sac, hyperparams: {target_entropy: -6}}
