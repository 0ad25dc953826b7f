# The weighting of inputs, on and off, on the tasks of the suite that have many fleeting inputs.
# Run it in benchmarks/. Give the PPO arms --steps 301056.
envs: [Ant-v5, quadruped-walk-v0, Humanoid-v5]
gym_packages: [suite_tasks]
seeds: 3
steps: 160000
arms:
  sac_unweighted: {base: sac, hyperparams: {policy_kwargs: {normalize_observations: {weighted: false}}}}
  sac: {algo: gauss_sac, tuned: false, hyperparams: {n_envs: 8}}
  ppo_unweighted: {base: ppo, hyperparams: {policy_kwargs: {normalize_observations: {weighted: false}}}}
  ppo: {algo: gauss_ppo, tuned: false, hyperparams: {n_envs: 8, n_steps: 256}}
