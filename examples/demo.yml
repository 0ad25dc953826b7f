# `make demo`: stock PPO, and the same with one word changed.
envs: [HalfCheetah-v5]
seeds: 1
steps: 100000
eval_episodes: 5
baseline: MlpPolicy
arms:
  MlpPolicy: {algo: ppo, tuned: false}
  GaussPolicy: {base: MlpPolicy, hyperparams: {policy: sb3_gauss.GaussPolicy}}
