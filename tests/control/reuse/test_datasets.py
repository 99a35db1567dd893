import dataclasses
import io
import json

import h5py
import jax
import numpy as np
import pytest
from PIL import Image

import jaxrefl
from jaxrefl import control
from jaxrefl.cli import overrides
from jaxrefl.control.datasets import arrays
from jaxrefl.control.environments.wrappers import History, Pixels
from jaxrefl.control.methods.baselines import ControlDQN
from jaxrefl.errors import UserError
from jaxrefl.runs import checkpoints
from tests.control.reuse.parts import host

PENDULUM = control.Gymnasium(id="Pendulum-v1")  # Three numbers, and a torque from -2 to 2.
MAZE = control.Maze(layout=("S..G",), horizon=5)
STATES = np.arange(21.0).reshape(7, 3) / 4
FIRST, SECOND = [0, 1, 2, 4, 5], [1, 2, 3, 5, 6]
ARRAYS = {
    "observations": STATES[FIRST],
    "actions": np.array([[-2], [1], [0], [2], [0.5]]),
    "rewards": np.array([0.5, 1, 2, 3, 4]),
    "next_observations": STATES[SECOND],
    "terminals": np.array([0, 0, 1, 0, 0]),
    "timeouts": np.array([0, 0, 0, 0, 1]),
}
TABLE = """\
episode,obs_0,obs_1,obs_2,action,reward,done
a,0,0.25,0.5,-2,0.5,False
a,0.75,1,1.25,1,1,False
a,1.5,1.75,2,0,2,True
a,2.25,2.5,2.75,,,
b,3,3.25,3.5,2,3,False
b,3.75,4,4.25,0.5,4,False
b,4.5,4.75,5,,,
"""


def read(path, env=PENDULUM, **options):
    return control.Dataset(path, **options).steps(host(env))


def saved(tmp_path, **changes):
    kept = {name: x for name, x in (ARRAYS | changes).items() if x is not None}
    np.savez(tmp_path / "steps.npz", **kept)
    return tmp_path / "steps.npz"


def assert_two_episodes(steps):
    np.testing.assert_array_equal(steps.observation, STATES[FIRST])
    np.testing.assert_array_equal(steps.next_observation, STATES[SECOND])
    assert steps.action.tolist() == [[-1], [0.5], [0], [1], [0.25]]
    assert steps.reward.tolist() == [0.5, 1, 2, 3, 4]
    assert steps.terminated.tolist() == [0, 0, 1, 0, 0]
    assert steps.truncated.tolist() == [0, 0, 0, 0, 1]
    assert steps.time.tolist() == [0, 1, 2, 0, 1]


def test_arrays_become_steps_with_actions_from_minus_one_to_one(tmp_path):
    assert_two_episodes(read(saved(tmp_path)))
    assert len(read(tmp_path / "*.npz", episodes=1).reward) == 3


def test_d4rl_without_next_observations_loses_only_a_step_that_was_cut_short(tmp_path):
    with h5py.File(tmp_path / "d4rl.hdf5", "w") as file:
        file.update({name: x for name, x in ARRAYS.items() if name != "next_observations"})
        file["metadata/algorithm"] = "SAC"
    steps = read(tmp_path / "d4rl.hdf5")
    np.testing.assert_array_equal(steps.next_observation, STATES[[1, 2, 2, 5]])
    assert steps.terminated.tolist() == [0, 0, 1, 0]
    assert steps.truncated.tolist() == [0, 0, 0, 1]


def test_a_minari_folder_has_a_group_for_each_episode(tmp_path, caplog):
    (tmp_path / "data").mkdir()
    spec = json.dumps({"id": "Other-v0"})
    (tmp_path / "data/metadata.json").write_text(json.dumps({"env_spec": spec}))
    with h5py.File(tmp_path / "data/main_data.hdf5", "w") as file:
        for number, states, rows in ((2, STATES[:4], slice(3)), (10, STATES[4:], slice(3, 5))):
            own = {name: ARRAYS[name][rows] for name in ("actions", "rewards")}
            own |= {"observations": states, "terminations": ARRAYS["terminals"][rows] == 1}
            file.create_group(f"episode_{number}").update(own)
    assert_two_episodes(read(tmp_path))
    assert "recorded in Other-v0" in caplog.text


def test_jpegs_are_decoded(tmp_path):
    Image.new("RGB", (8, 8), (128, 128, 128)).save(jpeg := io.BytesIO(), "JPEG")
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file["observations"] = np.frombuffer(jpeg.getvalue(), np.uint8)[None]
    (columns,) = arrays.hdf5(tmp_path / "x.h5")
    np.testing.assert_array_equal(columns.find(["observations"]), np.full((1, 8, 8, 3), 128))


@pytest.mark.parametrize(
    "data",
    [
        TABLE.encode(),
        ("Trial 3\n\n" + TABLE).replace(",", ";").replace(".", ",").encode("utf-8-sig"),
        TABLE.replace(",", "\t").replace("\n", "\r\n").upper().encode("utf-16"),
        TABLE.replace("obs_0,obs_1,obs_2", "x,y,Speed (rad/s)").encode(),
        "".join(f"{n or ''},{line}\n" for n, line in enumerate(TABLE.splitlines())).encode(),
        TABLE.replace("True\na,2.25,2.5,2.75,,,", "False\na,2.25,2.5,2.75,,,True").encode(),
    ],
    ids=["plain", "german-sheet", "windows-tabs", "own-names", "pandas-index", "done-at-the-end"],
)
def test_a_table_as_people_save_it(tmp_path, data):
    (tmp_path / "steps.csv").write_bytes(data)
    assert_two_episodes(read(tmp_path / "steps.csv"))


def test_a_cell_may_hold_a_list(tmp_path):
    rows = zip(*ARRAYS.values(), strict=True)
    lines = [f'{s},{a},{r},"{t.tolist()}",{end},{cut}\n' for s, a, r, t, end, cut in rows]
    header = "state,action,reward,next_state,terminated,truncated\n"
    (tmp_path / "steps.csv").write_text(header + "".join(lines))
    assert_two_episodes(read(tmp_path / "steps.csv"))


def test_done_at_the_time_limit_is_not_terminal(tmp_path):
    env = control.Gymnasium(id="Pendulum-v1", options={"max_episode_steps": 2})
    path = saved(tmp_path, terminals=None, timeouts=None, dones=np.array([0, 0, 1, 0, 1]))
    assert_two_episodes(read(path, env))


def test_a_discrete_observation_becomes_one_hot(tmp_path):
    np.savez(tmp_path / "lake.npz", obs=[0, 4, 5], actions=[1, 2], rewards=[0, 0])
    steps = read(tmp_path / "lake.npz", control.Gymnasium(id="FrozenLake-v1"))
    np.testing.assert_array_equal(steps.next_observation, np.eye(16)[[4, 5]])


@pytest.fixture
def corridor(tmp_path):
    """States alone, [2 episodes, 4], of a walk to the goal."""
    places = np.array([[[0, -0.75], [0, -0.25], [0, 0.25], [0, 0.75]]] * 2)
    goals = np.broadcast_to(places[:, -1:], places.shape)
    np.savez(tmp_path / "walk.npz", observation=places, achieved_goal=places, desired_goal=goals)
    return control.Dataset(tmp_path / "walk.npz")


def test_states_alone_serve_only_a_part_that_asks_for_no_more(corridor):
    steps = corridor.states(host(MAZE))
    assert steps.reward.tolist() == [-1, -1, 0] * 2
    assert steps.terminated.tolist() == [0, 0, 1] * 2
    with pytest.raises(UserError, match="has no actions"):
        corridor.demonstrations(host(MAZE))


def test_pictures_and_histories_are_made_from_the_observations(corridor):
    steps = corridor.states(host(History(inner=Pixels(inner=MAZE), length=2)))
    pictures = steps.observation["history"]["observation"]["picture"]
    drawn = MAZE.draw_all(corridor.states(host(MAZE)).observation)
    np.testing.assert_array_equal(pictures[:, 1], drawn)
    np.testing.assert_array_equal(pictures[4], drawn[3:5])
    assert not pictures[3, 0].any()  # The second episode remembers nothing of the first.


@pytest.mark.slow
def test_an_earlier_run_gives_the_whole_episodes_that_its_ring_still_holds(tmp_path):
    learner = control.DQN(envs=2, rollout=4, updates=1, network=control.Network(hidden=()))
    method = control.Agent(learner=learner, replay=control.Replay(capacity=20))
    e = control.ControlExperiment(task=MAZE, method=method, steps=1, step_size=24, episodes=1)
    run = jaxrefl.train(e, tmp_path / "run")
    ring = jax.tree.map(lambda x: np.asarray(x[0]), jaxrefl.restore(e, run).states["replay"])
    streams = [ring["buffer"].at(np.arange(2, 12), n) for n in range(2)]
    whole = [stream[np.argmax(stream.time == 0) :] for stream in streams]
    steps = read(f"{tmp_path}/run@1", MAZE)
    assert steps.action.tolist() == [*whole[0].action, *whole[1].action]
    assert steps.time.tolist() == [*whole[0].time, *whole[1].time]
    assert steps.done[len(whole[0].time) - 1]

    replay = control.Replay(capacity=20, prior=f"{tmp_path}/run@1")
    later = dataclasses.replace(e, method=dataclasses.replace(method, replay=replay), steps=0)
    jaxrefl.train(later, tmp_path / "later")
    checkpoints.prune(run.path / "checkpoints", keep=())
    assert run.checkpoints == [1], "The later run reads it at every start."


def test_a_path_on_the_command_line_names_the_prior(tmp_path):
    method = overrides.apply(ControlDQN(), overrides.parse([f"replay.prior={saved(tmp_path)}"]))
    assert_two_episodes(method.replay.load(host(PENDULUM)).steps[:, 0])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"observations": np.zeros((5, 4))}, r"shape \[4\] for each step, and .* has \[3\]"),
        ({"observations": None}, "has no observations"),
        ({"observations": np.array([{}] * 5)}, "does not hold numbers"),
        ({"actions": np.zeros((5, 2))}, "2 numbers in an action"),
        ({"actions": np.arange(5.0)}, r"row 3 has the action \[3.\].* from \[-2.\] to \[2.\]"),
        ({"rewards": None}, "has no rewards"),
        ({"rewards": np.zeros(3)}, r"\[3\] values of reward for \[5\] observations"),
        ({"rewards": np.array([0, np.nan, 0, 0, 0])}, "row 1 .* a reward that is blank"),
        ({"terminals": np.full(5, 0.99)}, "terminated must be true or false"),
    ],
)
def test_a_mismatch_is_named(tmp_path, changes, message):
    with pytest.raises(UserError, match=message):
        read(saved(tmp_path, **changes))


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", TABLE.replace("1.75", "n.d."), "line 4 has 'n.d.' under obs_1"),
        ("a.csv", TABLE.replace("1.75", '"1,750"'), "line 4 .* decimal sign"),
        ("a.csv", TABLE.replace("1.25,1,1", "1.25,,1"), "line 3 has no action"),
        ("a.csv", "1,2,3\n4,5,6\n", "has no header"),
        ("a.csv", TABLE.replace("1.75", "(1.75)"), "line 4 .* not a plain number"),
        ("a.csv", "", "has no header"),
        ("a.npz", "text", "not a whole .npz file"),
        ("a.hdf5", "text", "cannot be read"),
        ("a.pkl", "text", "is not a .npz"),
    ],
)
def test_a_bad_file_is_named(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(UserError, match=message):
        read(tmp_path / name)
