"""Monte Carlo tree search over the steps of episodes, for a batch of tasks at once."""

import dataclasses
import math
import statistics
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from jaxrefl import Actor, Chat, Episode, Message, Task
from jaxrefl.acting import rewarding
from jaxrefl.acting.rollout import make_turn
from jaxrefl.errors import require
from jaxrefl.field_checks import NonNegative, Positive, check_fields
from jaxrefl.methods.credit import grouped
from jaxrefl.sampling.sampler import Reply


@dataclasses.dataclass(eq=False)
class Node:
    """One step, and all the sampled paths that took it. The root is the task.

    Attributes:
      end: how many reply tokens its paths have up to the end of this step.
      children: the next steps, keyed by their token ids.
      paths: the whole episodes that pass through it.
      estimates: the value of this step according to each of those paths.
      expanded: whether paths have been sampled from here.
    """

    parent: "Node | None" = dataclasses.field(default=None, repr=False)
    end: int = 0
    children: dict[tuple[int, ...], "Node"] = dataclasses.field(default_factory=dict)
    paths: list[Episode] = dataclasses.field(default_factory=list)
    estimates: list[float] = dataclasses.field(default_factory=list)
    expanded: bool = False

    @property
    def value(self) -> float:
        """The mean of its estimates, or once expanded, of its children weighted by visits."""
        if self.expanded and (below := self.children.values()):
            return statistics.fmean([c.value for c in below], [len(c.paths) for c in below])
        return statistics.fmean(self.estimates or [0.0])

    @property
    def open(self) -> bool:
        """Whether it or a step after it can still be expanded."""
        return any(node.children and not node.expanded for node in self.walk())

    @property
    def line(self) -> list["Node"]:
        """The steps from the first to this one."""
        back, node = [], self
        while node.parent:
            back.append(node)
            node = node.parent
        return back[::-1]

    @property
    def leaves(self) -> list["Node"]:
        """The last step of each distinct path."""
        return [node for node in self.walk() if node.paths and not node.children]

    def walk(self) -> Iterator["Node"]:
        """This node and all below it, parents first."""
        stack = [self]
        while stack:
            yield (node := stack.pop())
            stack += reversed(node.children.values())


Estimate = Callable[[Sequence[Episode]], Sequence[np.ndarray]]
"""For each path, [T] what it is worth up to each of its tokens."""


def by_score(paths: Sequence[Episode]) -> list[np.ndarray]:
    """The `Estimate` by which every step of a path is worth the path's score."""
    return [np.full(path.length, path.score) for path in paths]


@dataclasses.dataclass(frozen=True, kw_only=True)
class TreeSearch:
    """Grows a tree for each task: picks a step by UCB, and plays on from it to the end.

    A step is a turn in an environment, and else a piece of the one reply. Every path is played out
    and graded, and all its steps join the tree.

    Attributes:
      expansions: the most nodes of a tree that are expanded, besides the root.
      width: the paths sampled from each expanded node.
      exploration: c in `value + c * sqrt(2 ln(the parent's visits) / visits)`.
      separator: a piece of a reply ends with the token that holds this text. None keeps it whole.
      enough: a tree is finished once the end of a path is worth this much. None never stops early.
    """

    expansions: NonNegative[int] = 4
    width: Positive[int] = 3
    exploration: NonNegative[float] = 0.7
    separator: str | None = "\n"
    enough: float | None = None

    def __post_init__(self) -> None:
        check_fields(self)
        require(self.separator != "", "TreeSearch.separator is some text, or None.")

    def grow(self, actor: Actor, tasks: Sequence[Task], n: int, estimate: Estimate) -> list[Node]:
        """A root for each task, which starts with `n` attempts. Unscored paths are left out."""
        return self.grow_from(actor, actor.attempt(tasks, n), estimate)

    def grow_from(
        self, actor: Actor, attempts: Sequence[Episode], estimate: Estimate
    ) -> list[Node]:
        """A root for each group of `attempts`."""
        roots = {group[0].group: Node(expanded=True) for group in grouped(attempts)}
        self._add(actor, roots, attempts, estimate)
        for _ in range(self.expansions):
            chosen = [self._select(root) for root in roots.values() if self._goes_on(root)]
            for node in chosen:
                node.expanded = True
            turns = [node for node in chosen if node.paths[0].task.env]
            pieces = [node for node in chosen if not node.paths[0].task.env]
            paths = self._play_on(actor, turns) + self._write_on(actor, pieces)
            self._add(actor, roots, paths, estimate)
        for root in roots.values():
            actor.log(tree_steps=len([*root.walk()]) - 1)
            actor.log(tasks_solved=any(path.solved for path in root.paths))
        return list(roots.values())

    def ends(self, actor: Actor, path: Episode) -> list[int]:
        """How many tokens `path` has at the end of each step. Blank lines join the next."""
        if path.task.env or self.separator is None:
            return np.cumsum([len(turn.logp) for turn in path.turns]).tolist()
        ends: list[int] = []
        text, tokens = "", path.turns[0].tokens
        for count, piece in enumerate(actor.models["policy"].chat.pieces(tokens)[:-2], 1):
            if self.separator in (text := (text + piece).lstrip()):
                ends, text = [*ends, count], ""
        return [*ends, len(tokens)]

    def _goes_on(self, root: Node) -> bool:
        best = max((leaf.value for leaf in root.leaves), default=0.0)
        return root.open and (self.enough is None or best < self.enough)

    def _select(self, node: Node) -> Node:
        while node.expanded:
            spread = 2 * math.log(len(node.paths))
            options = [child for child in node.children.values() if child.open]
            bounds = [c.value + self.exploration * (spread / len(c.paths)) ** 0.5 for c in options]
            node = options[np.argmax(bounds)]
        return node

    def _add(
        self, actor: Actor, roots: dict[int, Node], paths: Sequence[Episode], estimate: Estimate
    ) -> None:
        paths = [path for path in paths if path.turns and path.score is not None]
        for path, values in zip(paths, estimate(paths), strict=True):
            node, ids = roots[path.group], [i for t in path.turns for i in t.message.ids or ()]
            node.paths.append(path)
            for end in self.ends(actor, path):
                node = node.children.setdefault(tuple(ids[node.end : end]), Node(node, end))
                node.paths.append(path)
                node.estimates.append(float(values[end - 1]))

    def _play_on(self, actor: Actor, nodes: Sequence[Node]) -> list[Episode]:
        taken, turns = [*map(_going_on, nodes)], [len(node.line) for node in nodes]
        return [path.part(0) for path in actor.resample(taken, self.width, pivot=turns)]

    def _write_on(self, actor: Actor, nodes: Sequence[Node]) -> list[Episode]:
        """The model goes on from the ids so far, and the task grades the whole reply."""
        model, taken = actor.models["policy"], [*map(_going_on, nodes)]
        asked = [_begun(actor, node) for node in nodes]
        rests = actor.generate(
            asked, self.width, about=taken, role="continuation", sampling=actor.sampling
        )
        found, turns = [rest for rest in rests if rest.turns], []
        for rest in found:
            (old,), (new,) = rest.attempt.turns, rest.turns
            kept = len(new.prompt[-1].ids or ())
            ids, logp = np.r_[old.tokens[:kept], new.tokens], np.r_[old.logp[:kept], new.logp]
            reply = Reply(ids, logp, not new.truncated, new.routes)
            turns.append(make_turn(model, old.prompt, old.context, reply, actor.sampling))
        reward = actor.shaping
        with actor.rewarded_by(None):  # A reward may need the tokens, which a graded text lacks.
            graded = actor.grade(found, [turn.reply for turn in turns], role="rollout")
            paths = [
                dataclasses.replace(e, turns=(dataclasses.replace(turn, feedback=e.feedback),))
                for e, turn in zip(graded, turns, strict=True)
            ]
            given = rewarding.verdicts(actor, paths, reward) if reward else [None] * len(paths)
        return [dataclasses.replace(e, reward=r) for e, r in zip(paths, given, strict=True)]


def _going_on(node: Node) -> Episode:
    """A path that has a step after `node`."""
    return next(iter(node.children.values())).paths[0]


def _begun(actor: Actor, node: Node) -> Chat:
    """The task, and the reply up to the end of `node`."""
    form, path = actor.models["policy"].chat, node.paths[0]
    ids = tuple(path.turns[0].tokens[: node.end].tolist())
    start = Message("prefill", form.decode(ids), ids=ids, vocabulary=form.vocabulary)
    return (*path.opening, start)
