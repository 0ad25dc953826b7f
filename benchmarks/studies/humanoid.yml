# A task on which nothing of ours was tuned.
envs: [Humanoid-v5]
seeds: 3
steps: 100000
baseline: sac
arms:
  sac: {algo: sac}
  mpo: {algo: mpo}
  virel: {algo: virel}
