# Do the defaults of our PPO, which were chosen on long runs, also work in a run of ten updates?
envs: [HalfCheetah-v5, Walker2d-v5, Hopper-v5, Ant-v5]
seeds: 3
steps: 20480
baseline: stock_vec_normalize
arms:
  stock_vec_normalize: {algo: ppo, tuned: false, hyperparams: {normalize: true}}
  defaults: {algo: gauss_ppo, tuned: false}
