# Our PPO with its defaults, beside stock PPO under VecNormalize. Both take each rollout from 8 environments.
envs: [Humanoid-v5, Ant-v5, Walker2d-v5, Hopper-v5, HalfCheetah-v5]
seeds: 5
steps: 1000000
arms:
  gauss_ppo: {algo: gauss_ppo}
  stock_vec_normalize: {algo: ppo, tuned: false, hyperparams: {n_envs: 8, n_steps: 256, normalize: true}}
