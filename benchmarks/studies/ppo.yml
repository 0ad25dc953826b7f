# For suite.py: our PPO with its defaults, beside SB3's with the settings that help it most.
seeds: 5
steps: 1001472
arms:
  gauss_ppo: {algo: gauss_ppo, tuned: false, hyperparams: {n_envs: 8, n_steps: 256}}
  stock_ppo: {algo: ppo, tuned: false, hyperparams: {n_envs: 8, n_steps: 256, normalize: true, policy_kwargs: {log_std_init: -0.693}}}
