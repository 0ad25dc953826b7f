# Our SAC and MPO with their constructors' defaults, beside the Zoo's tuned SAC.
envs: [Humanoid-v5]
seeds: 3
steps: 100000
baseline: sac
arms:
  sac: {algo: sac}
  gauss_sac: {algo: gauss_sac, hyperparams: {precision: auto}}
  mpo: {algo: mpo, hyperparams: {precision: auto}}
