envs: [Pendulum-v1]
seeds: 1
steps: 40
eval_episodes: 1
arms:
  stock: {algo: ppo, tuned: false, hyperparams: {n_steps: 32, batch_size: 32, n_epochs: 1, learning_rate: lin_1e-3}}
  ours: {algo: gauss_ppo, tuned: false, hyperparams: {n_steps: 20, batch_size: 20, n_epochs: 1}}
