# The task of examples/hover.py, with and without a privileged critic. Run it from the repository's root.
envs: [Hover-v0]
gym_packages: [examples.hover]
seeds: 3
steps: 199680 # 130 rollouts
eval_episodes: 50
eval_every: 39936
baseline: sensor_only
arms:
  sensor_only:
    algo: gauss_ppo
    tuned: false
    hyperparams:
      policy: MultiInputPolicy
      n_envs: 64
      n_steps: 24
      batch_size: 384
      n_epochs: 5
      learning_rate: 1e-3
      gamma: 0.95 # chosen over 0.99 on seed 100
      adaptive_kl: 0.01
      policy_kwargs: {action_scale: 1.0, actor_keys: [sensor], critic_keys: [sensor]}
  privileged: {base: sensor_only, hyperparams: {policy_kwargs: {critic_keys: [sensor, privileged]}}}
