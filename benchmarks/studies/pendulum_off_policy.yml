# Each algorithm with its shipped entry. The target is a return of -200.
envs: [Pendulum-v1]
seeds: 3
steps: 20000
eval_episodes: 100
arms:
  mpo: {algo: mpo}
  virel: {algo: virel}
  std3: {algo: std3}
  d2td3: {algo: d2td3}
  nastd3: {algo: nastd3}
