# For suite.py: the off-policy classes with their defaults and one update for each step of 8 environments.
seeds: 5
steps: 400000
arms:
  gauss_sac: {algo: gauss_sac, tuned: false, hyperparams: {n_envs: 8}}
  fixed_gamma: {base: gauss_sac, hyperparams: {gamma: 0.99}}
  mpo: {base: gauss_sac, algo: mpo}
  virel: {base: gauss_sac, algo: virel}
  gauss_td3: {base: gauss_sac, algo: gauss_td3}
  std3: {base: gauss_sac, algo: std3}
  d2td3: {base: gauss_sac, algo: d2td3}
  nastd3: {base: gauss_sac, algo: nastd3}
  stock_sac: {algo: sac, conf: configs/stock_sac.yml}
