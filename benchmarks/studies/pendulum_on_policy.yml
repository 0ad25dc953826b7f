# The Pendulum entry of hyperparams/gauss_ppo.yml, on seeds that it was not tuned on.
envs: [Pendulum-v1]
seeds: [0, 1, 2]
steps: 100000
eval_episodes: 100 # the starting angle alone moves a return by 300
arms:
  gauss_ppo: {algo: gauss_ppo}
