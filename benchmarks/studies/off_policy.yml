# Each off-policy algorithm with its constructor's defaults, beside the Zoo's tuned SAC and TD3.
envs: [HalfCheetah-v5, Walker2d-v5]
seeds: 3
steps: 100000
baseline: sac
arms:
  sac: {algo: sac}
  td3: {algo: td3}
  gauss_sac: {algo: gauss_sac, hyperparams: {precision: auto}}
  mpo: {algo: mpo, hyperparams: {precision: auto}}
  virel: {algo: virel, hyperparams: {precision: auto}}
  std3: {algo: std3, hyperparams: {precision: auto}}
  d2td3: {algo: d2td3, hyperparams: {precision: auto}}
  nastd3: {algo: nastd3, hyperparams: {precision: auto}}
