envs: [Pendulum-v1]
seeds: 1
steps: 1050
eval_episodes: 1
baseline: gauss_ppo
arms:
  gauss_ppo: {algo: gauss_ppo}
  gauss_policy: {algo: ppo, tuned: false, hyperparams: {policy: sb3_gauss.GaussPolicy, n_steps: 512, n_epochs: 2}}
  mpo: {algo: mpo}
  std3: {algo: std3, tuned: false, hyperparams: {learning_starts: 1000, policy_kwargs: {net_arch: [16]}}}
