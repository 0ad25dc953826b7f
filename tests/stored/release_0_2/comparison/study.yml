envs: [Pendulum-v1]
seeds: 1
steps: 2050
eval_episodes: 1
baseline: stock
arms:
  stock: {algo: ppo, tuned: false, hyperparams: {n_steps: 1025, n_epochs: 1, batch_size: 205}}
  gauss_ppo: {algo: gauss_ppo}
  gauss_sac: {algo: gauss_sac, hyperparams: {policy_kwargs: {net_arch: [16]}}}
