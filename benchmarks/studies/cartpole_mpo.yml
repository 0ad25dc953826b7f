# MPO with Discrete actions, with its shipped entry. A return of 475 counts as solved.
envs: [CartPole-v1]
seeds: 3
steps: 100000
eval_episodes: 20
arms:
  mpo: {algo: mpo}
