# Each algorithm with its shipped entry. The target is a return of -200 within 20,000 steps.
envs: [Pendulum-v1]
seeds: 3
steps: 10000
eval_episodes: 50
arms:
  mpo: {algo: mpo}
  virel: {algo: virel}
  std3: {algo: std3}
  d2td3: {algo: d2td3}
  nastd3: {algo: nastd3}
