# Do our SAC and MPO keep what they have learned? A short run cannot show a late collapse.
envs: [Walker2d-v5, Humanoid-v5]
seeds: 2
steps: 500000
baseline: gauss_sac
arms:
  gauss_sac: {algo: gauss_sac, hyperparams: {precision: auto}}
  mpo: {algo: mpo, hyperparams: {precision: auto}}
