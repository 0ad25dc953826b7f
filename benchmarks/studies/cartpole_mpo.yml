# MPO with Discrete actions, with its shipped entry. The target is a return of 475.
envs: [CartPole-v1]
seeds: 3
steps: 100000
eval_episodes: 20
arms:
  mpo: {algo: mpo}
