# `make demo`: our PPO and SB3's, each with its defaults, on rollouts of 2,048 steps from 8 environments.
# SB3's gets VecNormalize, because our policy normalises observations by itself.
envs: [HalfCheetah-v5]
seeds: 1
steps: 400000
eval_episodes: 5
baseline: stock_ppo
arms:
  stock_ppo: {algo: ppo, tuned: false, hyperparams: {n_envs: 8, n_steps: 256, normalize: true}}
  gauss_ppo: {algo: gauss_ppo}
