envs: [Pendulum-v1]
seeds: 1
steps: 256
eval_episodes: 1
arms:
  ppo:
    algo: ppo
    tuned: false
    hyperparams: {n_steps: 128, n_epochs: 1, policy_kwargs: {net_arch: [4], activation_fn: elu}}
  sac:
    algo: sac
    tuned: false
    hyperparams: {learning_starts: 240, batch_size: 8, buffer_size: 300, policy_kwargs: {net_arch: [4]}}
