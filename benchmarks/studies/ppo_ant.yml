# With the defaults, an update of our PPO has a large KL divergence on Ant. Do smaller updates help, on a tuning seed?
envs: [Ant-v5]
seeds: [100]
steps: 500000
arms:
  base: {algo: gauss_ppo}
  slow_actor: # the std keeps its pace
    base: base
    hyperparams: {learning_rate: lin_1e-4, critic_learning_rate: lin_4e-4, policy_kwargs: {std_rate: 1.2}}
  adaptive: {base: base, hyperparams: {adaptive_kl: 0.02}}
