# For suite.py: SB3's own PPO with GaussPolicy, beside its MlpPolicy with the settings that help it most.
seeds: 3
steps: 301056
arms:
  stock: {algo: ppo, tuned: false, hyperparams: {n_envs: 8, n_steps: 256, normalize: true, policy_kwargs: {log_std_init: -0.693}}}
  gauss: {algo: ppo, tuned: false, hyperparams: {n_envs: 8, n_steps: 256, policy: sb3_gauss.GaussPolicy}}
