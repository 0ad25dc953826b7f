envs: [Goal-v0]
gym_packages: [tests.compare.envs]
seeds: 1
steps: 32
eval_episodes: 4
eval_every: 16
metrics: [height]
eval_hyperparams: {env_kwargs: {period: 4}}
arms:
  ppo:
    algo: ppo
    tuned: false
    hyperparams: {n_steps: 16, batch_size: 16, n_epochs: 1, policy_kwargs: {net_arch: [8]}}
