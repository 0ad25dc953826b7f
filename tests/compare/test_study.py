import pytest
import torch as th

from sb3_gauss.cli import main
from sb3_gauss.compare.run.plan import plan
from sb3_gauss.compare.study import load_study
from tests.compare.helpers import arm, compare_args

HEAD = "envs: Hopper-v5\nsteps: 1e3\n"


def chain_of_bases(length):
    return {f"a{n}": {"base": f"a{n - 1}" if n else "a"} for n in range(length)}


@pytest.fixture
def study(tmp_path):
    def study(text, only=None, **flags):
        (tmp_path / "study.yml").write_text(text)
        return load_study(tmp_path / "study.yml", flags, only)

    return study


def test_where_an_arm_starts_from(study, tmp_path):
    (tmp_path / "mine.yml").write_text("default: {policy: MlpPolicy, n_timesteps: 5, gamma: 0.5}")
    arms = """arms:
      beta: {base: gauss, hyperparams: {policy_kwargs: {distribution: beta}}}
      stock: {algo: ppo, tuned: false}
      gauss: {base: stock, hyperparams: {policy: sb3_gauss.GaussPolicy, policy_kwargs: "dict(std_init=0.3)"}}
      zoo: {algo: ppo, hyperparams: {n_envs: 2, policy_kwargs: {log_std_init: -1}}}
      recurrent: {algo: gauss_ppo_lstm, tuned: false}
      mine: {base: stock, conf: mine.yml}
    """
    setups = {run.setup.arm: run.setup.hyperparams for run in plan(study(HEAD + arms))}
    assert setups["stock"] == dict(policy="MlpPolicy")
    assert setups["recurrent"] == dict(policy="MlpLstmPolicy")
    assert setups["gauss"]["policy_kwargs"] == dict(std_init=0.3)
    assert setups["beta"] == dict(policy="sb3_gauss.GaussPolicy", policy_kwargs=dict(std_init=0.3, distribution="beta"))
    assert setups["mine"] == dict(policy="MlpPolicy", gamma=0.5)
    zoo = setups["zoo"]
    assert (zoo["gamma"], zoo["normalize"], zoo["n_envs"]) == (0.999, True, 2)
    assert (zoo["policy_kwargs"]["log_std_init"], zoo["policy_kwargs"]["activation_fn"]) == (-1, th.nn.ReLU)


def test_an_untuned_arm_gets_the_policy_for_its_observations(study):
    text = "envs: GoalToy-v0\nsteps: 9\ngym_packages: tests.zoo.envs\narms: {a: {algo: sac, tuned: false}}"
    assert plan(study(text))[0].setup.hyperparams == dict(policy="MultiInputPolicy")


def test_runs_go_seed_by_seed_and_flags_win(study):
    text = HEAD + "seeds: 9\narms: {a: {algo: ppo}, b: {algo: sac}, c: {algo: td3}}"
    runs = plan(study(text, only=["c", "a"], seeds=[7, 3], steps=5))
    assert [(run.setup.arm, run.seed, run.setup.steps) for run in runs] == [
        ("a", 7, 5),
        ("c", 7, 5),
        ("a", 3, 5),
        ("c", 3, 5),
    ]


def test_a_chain_of_bases_may_reach_the_limit(study):
    arms = {"a": {"algo": "ppo", "hyperparams": {"gamma": 0.5}}} | chain_of_bases(100)
    assert study(HEAD + f"arms: {arms}").arms["a99"].hyperparams == {"gamma": 0.5}


def test_numbers_may_be_in_quotes(study):
    loaded = study("envs: [X]\nsteps: '2e5'\nseeds: '2'\narms: {a: {algo: ppo}}")
    assert (loaded.steps, loaded.seeds) == (200_000, [0, 1])


def test_names_that_look_like_values_stay_text(study):
    loaded = study(HEAD + "baseline: off\narms: {0.10: {algo: ppo}, off: {base: 0.10}, 1e-3: {base: off}}")
    assert (list(loaded.arms), loaded.baseline) == (["0.10", "off", "1e-3"], "off")


@pytest.mark.parametrize(
    ("arms", "keys", "message"),
    [
        ({"b": {"algo": "pop"}}, {}, "Did you mean 'ppo'"),
        ({"b": arm(gama=0.9)}, {}, "Arm 'b' on Toy-v0: The config of PPO has the unknown key 'gama'"),
        ({"b": arm("gauss_ppo", policy_kwargs=dict(distribution="betta"))}, {}, "Did you mean 'beta'"),
        ({"b": arm("mpo", gamma=1.5)}, {}, "gamma=1.5"),
        ({"b": arm(env_kwargs=dict(bonsu=1))}, {}, "bonsu"),
        ({"b": arm("dqn")}, {}, "only supports"),
        ({"b": arm(n_timesteps=5)}, {}, "the study's steps"),
        ({"b": {"base": "c"}, "c": {"base": "b"}}, {}, "b -> c -> b"),
        ({"b": {"base": "aa"}}, {}, "Did you mean 'a'"),
        ({"b": {"algo": "ppo", "hyperparam": {}}}, {}, "Did you mean 'hyperparams'"),
        ({"b": {"algo": "ppo", "conf": "missing.yml"}}, {}, "missing.yml is not a file"),
        ({"b": {"algo": "ppo", "conf": "x.yml", "tuned": False}}, {}, "only one"),
        ({"b": {}}, {}, "needs an algo"),
        ({"b": "ppo"}, {}, "must be a mapping"),
        ({"two\nlines": arm()}, {}, "one line"),
        ({}, {"envs": ["Toy-v1"]}, "Did you mean 'Toy-v0'"),
        ({}, {"gym_packages": ["no_such_robot"]}, "Cannot import"),
        ({}, {"baseline": "z"}, "baseline='z'"),
        ({}, {"seed": 3}, "Did you mean 'seeds'"),
        ({}, {"seeds": [1, 1]}, "different seeds"),
        ({}, {"steps": None}, "--steps"),
        ({}, {"device": "gpu"}, "device='gpu'"),
        (chain_of_bases(1200), {}, "longer than the limit of 100"),
        (dict(reversed(chain_of_bases(1200).items())), {}, "longer than the limit of 100"),
        ({}, {"steps": 10**400}, "limit of 100 digits"),
        ({}, {"eval_episodes": 10**13}, "limit of 1,000,000"),
        ({"b": arm("sac", buffer_size=10**16)}, {}, "more memory than this machine has"),
        ({}, {"seeds": 10**15}, "the limit is 100,000"),
        ({"b": arm()}, {"seeds": 60_000}, "the limit is 100,000"),
    ],
)
def test_a_fault_stops_the_study_before_anything_is_written(tmp_path, capsys, arms, keys, message):
    assert main(compare_args(tmp_path, {"a": arm(), **arms}, **keys)) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not (tmp_path / "out").exists()


def test_a_dry_run_from_flags_prints_the_plan_and_writes_nothing(tmp_path, capsys):
    flags = "--algos ppo gauss_ppo --envs Pendulum-v1 --seeds 2 --steps 2e5 --dry-run --out"
    assert main(["compare", *flags.split(), str(tmp_path / "out")]) == 0
    out = capsys.readouterr().out
    assert "ppo on Pendulum-v1, seeds [0, 1], from rl_zoo3/ppo.yml: Pendulum-v1" in out
    assert '"steps": 200000' in out and "4 runs to do" in out
    assert not list(tmp_path.iterdir())
