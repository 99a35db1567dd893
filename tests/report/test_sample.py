"""Which episodes get on the page."""

import collections

import pytest

from jaxrefl import report
from jaxrefl.report import episode_trees, sampled_trees, tree_data
from jaxrefl.runs import Run
from tests.report.folders import block, episode, make_run, message, retried, turn


def plain_steps(steps, trees):
    return [
        [record for i in range(trees) for record in retried(f"{step}-{i}", 0, 0)]
        for step in range(steps)
    ]


@pytest.mark.parametrize(
    ("before", "after", "changes"),
    [
        (0, 1, {"fixed"}),
        (1, 0, {"worse"}),
        (0.6, 0.3, {"worse"}),
        (0.3, 0.6, set()),
        (2, 1, set()),
        (None, 1, set()),
        (1, None, set()),
    ],
)
def test_a_retry_is_compared_with_the_try_before_its_reflection(before, after, changes):
    reflection = episode("b", 5, parent="a", played=False)
    (tree,) = episode_trees.group(
        1, [episode("a", before), reflection, episode("c", after, parent="b")]
    )
    assert tree.changes() == changes


def test_a_further_sample_that_is_right_has_fixed_nothing():
    lucky = episode("b", 1, parent="a") | {"role": "resample"}
    (tree,) = episode_trees.group(1, [episode("a", 0), lucky])
    assert tree.changes() == set()


def test_the_outcome_counts_where_a_reward_replaced_the_score():
    (tree,) = episode_trees.group(
        1, [episode("a", 3, outcome=0), episode("b", 0, parent="a", outcome=1)]
    )
    assert tree.changes() == {"fixed"}


@pytest.mark.parametrize(
    ("before", "after", "changes"),
    [
        ((1.5, False), (0.5, True), {"fixed"}),
        ((0.5, True), (1.5, False), {"worse"}),
        ((0.5, False), (1.5, False), set()),
        ((0, None), (2, None), set()),
    ],
)
def test_solved_decides_where_a_record_has_it(before, after, changes):
    first = episode("a", before[0], solved=before[1])
    (tree,) = episode_trees.group(1, [first, episode("b", after[0], parent="a", solved=after[1])])
    assert tree.changes() == changes


def test_guidance_is_what_the_plain_context_lacks():
    plain = [message("Be brief.", "system"), message("Why?")]
    guided = [message("A tip. Be brief.", "system"), message("Why?\n\nHint"), message("Go.")]
    assert [m["content"] for m in tree_data._added(guided, plain)] == ["A tip.", "Hint", "Go."]


def test_a_sample_has_whole_trees_from_all_over_the_run_and_every_rare_one(tmp_path):
    steps = plain_steps(65, 4)
    steps[6] += retried("up", 0, 1)
    steps[40] += [*retried("down", 1, 0), *retried("down again", 1, 0)]
    page = report.write(make_run(tmp_path, steps), episodes=25)
    data = block(page)
    assert [t["step"] for t in data["trees"] if not t["changes"]] == list(range(1, 66, 8))
    assert all(len(block(page, f"tree-{i}")["episodes"]) == 2 for i in range(12))
    assert data["runs"][0]["sample"] == {
        **{"episodes": [24, 526], "fixed": [1, 1], "worse": [2, 2]},
        **{"steps": [10, 65], "read": 65},
    }


def test_any_number_of_steps_is_spread_evenly():
    for count in range(40):
        assert sorted(sampled_trees._spread(range(count))) == list(range(count))
    chosen = sampled_trees._spread(range(1000))[:384]
    assert abs(sum(step < 500 for step in chosen) - 192) <= 2


def test_runs_share_the_page_and_a_small_one_leaves_its_share_to_the_others(tmp_path):
    for name, trees in (("a", 30), ("b", 30), ("c", 2)):
        make_run(tmp_path / name, plain_steps(1, trees))
    trees = block(report.write(tmp_path, episodes=44))["trees"]
    assert collections.Counter(tree["run"] for tree in trees) == {0: 10, 1: 10, 2: 2}


def test_long_episodes_make_a_smaller_sample(tmp_path):
    long = [episode(str(i), 0, [turn("x" * 10_000)]) for i in range(10)]
    (sample,) = sampled_trees.take(
        [Run(make_run(tmp_path, [long]))], sampled_trees.Limit(100, 35_000)
    )
    assert len(sample.trees) == 3


def test_a_huge_run_is_read_in_part(tmp_path, monkeypatch):
    run = make_run(tmp_path, plain_steps(9, 1))
    monkeypatch.setattr(
        sampled_trees, "_MOST_READ", 3 * (run / "episodes/000001.jsonl").stat().st_size
    )
    data = block(report.write(run))
    assert [tree["step"] for tree in data["trees"]] == [1, 5, 9]
    assert data["runs"][0]["sample"]["read"] == 3
