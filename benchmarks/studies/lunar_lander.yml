# MPO's default entry outside MuJoCo. A return of 200 counts as solved. Needs `pip install 'gymnasium[box2d]'`.
envs: [LunarLanderContinuous-v3]
seeds: 3
steps: 100000
eval_episodes: 50
arms:
  mpo: {algo: mpo}
