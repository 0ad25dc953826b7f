# Our PPO with the constructor's defaults, on two small tasks.
envs: [Pendulum-v1, CartPole-v1]
seeds: 3
steps: 100000
eval_episodes: 100 # Pendulum's starting angle alone moves a return by 300
arms:
  defaults: {algo: gauss_ppo, tuned: false}
