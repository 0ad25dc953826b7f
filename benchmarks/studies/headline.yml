# PPO(GaussPolicy) with nothing else changed, beside four stock baselines. About 9 core-hours.
envs: [HalfCheetah-v5, Walker2d-v5, Hopper-v5, Ant-v5]
seeds: 5
steps: 300000
baseline: stock_vec_normalize
arms:
  stock: {algo: ppo, tuned: false}
  stock_vec_normalize: {base: stock, hyperparams: {normalize: true}}
  stock_small_std: {base: stock_vec_normalize, hyperparams: {policy_kwargs: {log_std_init: -0.693}}}
  zoo_tuned: {algo: ppo}
  gauss: {base: stock, hyperparams: {policy: sb3_gauss.GaussPolicy}}
