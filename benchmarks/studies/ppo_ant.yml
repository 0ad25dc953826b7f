# With the defaults, our PPO learns Ant slowly, and an update has a large KL divergence. What helps, on a tuning seed?
envs: [Ant-v5]
seeds: [100]
steps: 500000
arms:
  base: {algo: gauss_ppo}
  slow_actor: # the std keeps its pace
    base: base
    hyperparams: {learning_rate: lin_1e-4, critic_learning_rate: lin_4e-4, policy_kwargs: {std_rate: 1.2}}
  adaptive: {base: base, hyperparams: {adaptive_kl: 0.02}}
  long_rollouts: {base: base, hyperparams: {n_steps: 1024}}
  tight_clip: # most of the observation is contact forces, which are rare and so become large when standardised
    base: base
    hyperparams: {policy_kwargs: {normalize_observations: {clip: 3.0}}}
  precise: # the changes that the factorial study favours on this task
    base: base
    hyperparams: {batch_size: 256, gae_lambda: 0.9, policy_kwargs: {std_rate: 1.0}}
