# The off-policy defaults outside MuJoCo. A return of 200 counts as solved. Needs `pip install 'gymnasium[box2d]'`.
envs: [LunarLanderContinuous-v3]
seeds: 1
steps: 100000
eval_episodes: 50
baseline: gauss_sac
arms:
  gauss_sac: {algo: gauss_sac}
  std3: {algo: std3}
  d2td3: {algo: d2td3}
  mpo: {algo: mpo}
  virel: {algo: virel}
  nastd3: {algo: nastd3}
