# Each off-policy algorithm with its constructor's defaults. A return of -200 counts as solved.
envs: [Pendulum-v1]
seeds: 1
steps: 10000
eval_episodes: 50
arms:
  gauss_sac: {algo: gauss_sac}
  mpo: {algo: mpo}
  virel: {algo: virel}
  std3: {algo: std3}
  d2td3: {algo: d2td3}
  nastd3: {algo: nastd3}
