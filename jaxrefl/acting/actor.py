"""The `Actor`, with which a method samples episodes, has them graded and makes rows of them."""

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import numpy as np

from jaxrefl import prompts
from jaxrefl.acting import group_grading, informing, steering
from jaxrefl.acting.actor_base import ActorBase
from jaxrefl.acting.choosing import ChoosingRollout, Options
from jaxrefl.acting.given_replies import play_given, write_reply
from jaxrefl.acting.play import Play
from jaxrefl.acting.remote_rollout import RemoteRollout
from jaxrefl.acting.rewarding import Source, verdicts
from jaxrefl.acting.rollout import Renderer, Rollout
from jaxrefl.acting.rows import make_row, with_values
from jaxrefl.bounds import MOST_SAMPLES
from jaxrefl.episodes import Episode, Task, Turn
from jaxrefl.errors import require
from jaxrefl.judges import Judge, graded, judging
from jaxrefl.messages import Chat, Message, Prompt, chat
from jaxrefl.prompts import Guide, Show
from jaxrefl.quoting import with_pictures_of
from jaxrefl.rows import Row
from jaxrefl.sampling import Sampling

OTHER_FIRST_ATTEMPTS = (
    "With spare groups or a lag, every step must begin with the same `actor.attempt(tasks, n)`, "
    "without guides, and this one does not. Train this method without spare_groups and lag."
)


class Actor(ActorBase):
    """Samples episodes for one step. Each call works on a whole batch, and returns when done.

    A call with `n` gives `n` consecutive episodes for each input, in the order of the inputs.
    `model` names the policy or one of the experiment's roles, which may be an endpoint. `sampling`
    replaces the experiment's settings for one call.

    Attributes:
      sampling: the experiment's settings.
      step: the training step, from 1. In a method with stages, that of the stage.
      rng: the only source of randomness that a method should use.
      episodes: all the episodes that this actor has made.
    """

    def attempt(
        self,
        tasks: Sequence[Task],
        n: int = 1,
        *,
        guides: Sequence[Guide | None] | None = None,
        role: str = "attempt",
        model: str = "policy",
        sampling: Sampling | None = None,
    ) -> list[Episode]:
        """First attempts. Those at one task form a group, and start from the same state.

        `guides` has an entry for each task, or for each attempt: None, or a function that rewrites
        what the model reads first, such as a `prompts.note`.
        """
        plays = [dataclasses.replace(p, turns=[]) for p in self._fresh(tasks) for _ in _copies(n)]
        if guides is not None:
            require(
                len(guides) in (len(tasks), len(plays)),
                f"{len(guides)} guides for {len(plays)} attempts at {len(tasks)} tasks.",
            )
            for index, play in enumerate(plays):
                play.guidance = guides[index * len(guides) // len(plays)]
        return self._play(plays, role, model, sampling)

    def choose(
        self, tasks: Sequence[Task], options: Options, *, model: str = "policy"
    ) -> list[Episode]:
        """A first attempt at each task, in which every reply is one of `options(task, turn)`.

        It is drawn by its probability as the whole reply, among those options alone.
        """
        self._require_local(model)
        plays, usual = self._fresh(tasks), self._rollout(model, None)
        assert isinstance(usual, Rollout)
        shared = usual.render, usual.sampler, usual.path, self.pool, self.failures, self.stopwatch
        score = functools.partial(self.score, model=model)
        rollout = ChoosingRollout(*shared, options=options, score=score)
        with self._grading_groups(plays):
            rollout.play(plays, functools.partial(self._speak, model))
        return self._rewarded(self._finish(plays, rollout, "attempt", model))

    def reflect(
        self,
        episodes: Sequence[Episode],
        n: int = 1,
        *,
        show: Show = prompts.ask_reflection,
        role: str = "reflection",
        model: str = "policy",
        sampling: Sampling | None = None,
    ) -> list[Episode]:
        """Ungraded replies about `episodes`, to the prompt that `show` makes of each."""
        asked = [show(episode, episode.attempt.opening) for episode in episodes]
        return self.generate(asked, n, about=episodes, role=role, model=model, sampling=sampling)

    def retry(
        self,
        episodes: Sequence[Episode],
        n: int = 1,
        *,
        show: Show = prompts.what_happened,
        pivot: int | Sequence[int] = 0,
        role: str = "retry",
        model: str = "policy",
        sampling: Sampling | None = None,
    ) -> list[Episode]:
        """New tries after `episodes`, which are attempts, retries or reflections on them.

        The environment is reset, the turns before `pivot` are replayed, and `show` decides what
        the model is told. The step's metrics get the shares of retries that helped and that hurt.
        """
        retries = self._play(_again(episodes, n, pivot, show), role, model, sampling)
        pairs = [(episodes[i // n].attempt, retry) for i, retry in enumerate(retries)]
        self.log(retries_that_helped=[retry.solved for before, retry in pairs if before.failed])
        if hurt := [retry.failed for before, retry in pairs if before.solved]:
            self.log(retries_that_hurt=hurt)
        return retries

    def resample(
        self,
        episodes: Sequence[Episode],
        n: int = 1,
        *,
        pivot: int | Sequence[int] = 0,
        model: str = "policy",
        sampling: Sampling | None = None,
    ) -> list[Episode]:
        """More attempts in the groups of `episodes`, from the start or from the turn `pivot`.

        The model is told nothing, so neither the metrics nor the report count them as retries.
        """
        return self._play(_again(episodes, n, pivot, prompts.plain), "resample", model, sampling)

    def inform(
        self,
        episodes: Sequence[Episode],
        *,
        using: Collection[informing.Information] = informing.INFORMATION,
    ) -> list[Episode]:
        """`episodes`, with something to learn from added to feedback that was only a verdict.

        A failed episode whose feedback says no more than "Wrong." gets one addition: the task's
        "hint", else its worked "solution", else the reply of a right "sibling" in its group. Only
        those named in `using` count. If the user chose a feedback level, nothing is added. Call
        this in `collect` and never in `retry`, because evaluation calls `retry` too.
        """
        return self._revise(informing.informed(episodes, using))

    def grade(
        self, episodes: Sequence[Episode], replies: Sequence[str], *, role: str = "graded"
    ) -> list[Episode]:
        """What each episode's task says of a given first reply, such as a part of a longer one.

        The results have a score and feedback, and no tokens.
        """
        plays = [_child(episode) for episode in episodes]
        with self._grading_groups(plays):
            play_given(plays, replies, self.pool)
            self.failures.record("The verifier or environment", [play.error for play in plays])
        return self._rewarded(self._finish(plays, None, role, "policy"))

    def steer(
        self,
        starts: Sequence[Task] | Sequence[Episode],
        choose: steering.Choose,
        *,
        role: str = "attempt",
    ) -> list[Episode]:
        """An attempt at each task, or a new try after each episode, with replies from `choose`.

        `choose` gets the episodes that wait for a reply, as a dict by their place in `starts`, and
        returns a text for each. It may sample and judge candidates, of which the environment sees
        none. The results have scores and feedback, and no tokens.
        """
        plays = [_child(x) if isinstance(x, Episode) else self._fresh([x])[0] for x in starts]
        observe = self._rollout("policy", None).observe
        speak = functools.partial(self._speak, "policy")
        with self._grading_groups(plays):
            steering.play_chosen(plays, choose, self.pool, observe, speak)
            self.failures.record("The verifier or environment", [play.error for play in plays])
        return self._rewarded(self._finish(plays, None, role, "policy"))

    def generate(
        self,
        prompts: Sequence[Prompt],
        n: int = 1,
        *,
        about: Sequence[Episode] | Sequence[Task] | None = None,
        role: str = "generation",
        model: str = "policy",
        sampling: Sampling | None = None,
        readable: Callable[[int, Turn], bool] | None = None,
    ) -> list[Episode]:
        """Ungraded replies to any prompts. `about` gives each prompt its parent or its task.

        `readable` takes a prompt's index and a reply, and says whether the caller can use it. An
        endpoint's reply that it rejects is still returned, but is not cached.

        A prompt that has no picture gets those of what it is about, unless it was made by
        `prompts.without_pictures`.
        """
        subjects: Sequence[Any] = [Task(role, p) for p in prompts] if about is None else about
        starts = [_child(x) if isinstance(x, Episode) else self._fresh([x])[0] for x in subjects]
        asked = [_seeing(subject, p) for subject, p in zip(subjects, prompts, strict=True)]
        plays = [
            dataclasses.replace(start, played=False, opening=messages, context=messages, turns=[])
            for start, messages in zip(starts, asked, strict=True)
            for _ in _copies(n)
        ]
        rollout = self._rollout(model, sampling or self._for_reflections())
        if readable and isinstance(rollout, RemoteRollout):
            rollout.readable = lambda index, turn: readable(index // n, turn)
        for play in rollout.reply(plays):
            play.end = "truncated" if play.turns[-1].truncated else "done"
        self.counts[f"unanswered/{role}"] += sum(not play.turns for play in plays)
        return self._finish(plays, rollout, role, model)

    def judge(
        self,
        episodes: Sequence[Episode],
        judge: Judge,
        n: int = 1,
        *,
        against: Sequence[Episode] | None = None,
        role: str = "judgement",
        model: str | None = None,
        sampling: Sampling | None = None,
    ) -> list[Episode]:
        """The judge's replies about `episodes`, with the verdicts as their scores and feedback.

        `against` gives each episode its rival, for a pairwise judge. `model` and `sampling` are
        the judge's own by default. `judges.graded` moves the verdicts onto the judged episodes.
        """
        cases = judging.open_cases(judge, episodes, against)
        asked = [judging.ask(judge, case) for case in cases]
        sampling = sampling or judging.settings(judge, self.sampling)
        replies = self.generate(
            asked,
            n,
            about=episodes,
            role=role,
            model=model or judge.model,
            sampling=sampling,
            readable=lambda index, turn: (
                judging.verdict(judge, cases[index], turn).score is not None
            ),
        )
        read = [judging.read(judge, cases[i // n], reply) for i, reply in enumerate(replies)]
        self.counts[f"unparsed/{role}"] += sum(e.score is None for e in read if e.turns)
        return self._revise(read)

    def rescore(self, episodes: Sequence[Episode], reward: Source) -> list[Episode]:
        """`episodes` with the scores that a reward or a judge gives them. Their outcomes stay."""
        with self.rewarded_by(None):  # Episodes that the reward samples get no reward.
            given = verdicts(self, episodes, reward)
        pairs = zip(episodes, given, strict=True)
        return self._revise([dataclasses.replace(episode, reward=one) for episode, one in pairs])

    def write(
        self,
        prompts: Sequence[Task | Prompt],
        replies: Sequence[str | Message],
        *,
        role: str = "demonstration",
        model: str = "policy",
    ) -> list[Episode]:
        """Episodes whose replies are given, not sampled or graded: data to learn from."""
        tasks = [p if isinstance(p, Task) else Task(role, p) for p in prompts]
        plays, render = self._fresh(tasks), Renderer(self._model(model), Sampling())
        for play, reply in zip(plays, replies, strict=True):
            write_reply(play, reply, render)
        return self._finish(plays, render, role, model)

    def rows(
        self,
        episodes: Sequence[Episode],
        advantage: Any = None,
        *,
        context: Show | None = None,
        teacher: Show | None = None,
        terms: str | Sequence[str] | None = None,
        temperature: float | None = None,
        model: str = "policy",
        **arrays: Any,
    ) -> list[Row]:
        """One row for each episode, of the tokens that it sampled from its pivot on.

        Args:
          episodes: what to train on.
          advantage: one number, or for each episode a number or a [T] array.
          context: what the tokens are trained under, such as `prompts.plain`. By default, exactly
            what they were sampled under.
          teacher: what a teacher reads before the same tokens. By default, the training context.
          terms: the names of the terms that the rows feed. By default, all.
          temperature: what they are scored at. By default, what they were sampled at.
          model: the model that is trained on the rows.
          **arrays: more arrays like `advantage`, which losses ask for by name. One named `mask`
            says which tokens count.
        """
        render = Renderer(self._model(model), self.sampling)
        fed = (terms,) if isinstance(terms, str) else None if terms is None else tuple(terms)
        make = functools.partial(
            make_row, context=context, teacher=teacher, terms=fed, temperature=temperature
        )
        rows = [make(episode, render, own=episode.model == model) for episode in episodes]
        self.shortened += render.shortened
        return with_values(
            rows, arrays if advantage is None else {"advantage": advantage, **arrays}
        )

    def pairs(
        self, chosen: Sequence[Episode], rejected: Sequence[Episode], **options: Any
    ) -> list[Row]:
        """Rows for a pairwise loss: each chosen one, then its rejected. Options as in `rows`."""
        better, worse = self.rows(chosen, **options), self.rows(rejected, **options)
        both = zip((dataclasses.replace(row, paired=True) for row in better), worse, strict=True)
        return list(itertools.chain.from_iterable(both))

    def score(
        self,
        rows: Sequence[Row],
        name: str = "logp",
        *,
        model: str = "policy",
        teacher: str = "teacher",
    ) -> list[np.ndarray]:
        """A [T] array for each row, with no gradient, from the weights as they are now.

        `name` is "logp", "entropy" or "value"; or "teacher_logp" or "teacher_entropy" to score
        under the rows' teacher contexts; or "reverse_kl" or "forward_kl" between `model` and the
        role `teacher`, over the whole vocabulary. Put the result on the rows under the name that
        a loss asks for, and the update does not compute it again.

        For rewards there are also "certainty", which is KL(uniform || model); "margin", the
        likeliest token's probability less the next one's; "lead", the token's own probability less
        that of the likeliest other; [T, 16] "likeliest" ids, in order; [T, K] "values" of all the
        scalar head's outputs; and [T, D] "features", which that head reads.
        "picture_attention" is the share of the last layer's attention, as a mean over its heads,
        that goes to the tokens of pictures when each token is predicted.
        """
        self._require_local(model)
        require(self.scorer, "This actor was made without a learner, so it cannot score rows.")
        assert self.scorer
        return self.scorer(rows, name, model, teacher)

    def _play(
        self, plays: list[Play], role: str, model: str, sampling: Sampling | None
    ) -> list[Episode]:
        rollout = self._rollout(model, sampling)
        for play in plays:
            play.opener = self._opener
        ahead, self.played_ahead = self.played_ahead, []
        if ahead:
            is_usual = model == "policy" and sampling in (None, self.sampling)
            require(is_usual and _asks_for(plays, ahead), OTHER_FIRST_ATTEMPTS)
            pairs = zip(plays, ahead, strict=True)
            plays = [dataclasses.replace(played, group=asked.group) for asked, played in pairs]
        with self._grading_groups(plays):
            if not ahead:
                rollout.play(plays, functools.partial(self._speak, model))
        return self._rewarded(self._finish(plays, rollout, role, model))

    def _speak(
        self, listener: str, model: str, asked: Sequence[Prompt], tasks: Sequence[Task]
    ) -> list[Episode]:
        """What `model` says as the user, between two turns of the model `listener`."""
        said = self.generate(asked, about=tasks, role="user", model=model, sampling=self.sampling)
        if model != listener and model not in self.endpoints:
            self.samplers[model].release()
        return said

    @contextlib.contextmanager
    def _grading_groups(self, plays: Sequence[Play]) -> Iterator[None]:
        """Replies whose verifier takes a whole group are graded at the end of this block."""
        waiting = [play for play in plays if group_grading.grades_groups(play.task)]
        for play in waiting:
            play.graded_in_group = True
        yield
        with self.stopwatch.timing("grading"):
            group_grading.grade_groups(waiting, self.pool, self.trainer_state)
        self.failures.record("A reward function", [play.error for play in waiting])

    def _rewarded(self, episodes: list[Episode]) -> list[Episode]:
        with self.stopwatch.timing("grading"):
            episodes = self._judged(episodes)
            return self.rescore(episodes, self.shaping) if self.shaping else episodes

    def _judged(self, episodes: list[Episode]) -> list[Episode]:
        if self.reward is None:
            return episodes
        judgements = self.judge([e for e in episodes if e.turns and e.end != "error"], self.reward)
        self.failures.record("The judge", judging.faults(judgements))
        if self.purpose.startswith("evaluate"):  # A held-out retry must not be told the answer.
            judgements = [judging.without_answer(judgement) for judgement in judgements]
        rewarded = {episode.id: episode for episode in self._revise(graded(judgements))}
        return [rewarded.get(episode.id, episode) for episode in episodes]


def _seeing(subject: Episode | Task, prompt: Prompt) -> Chat:
    opening = subject.attempt.opening if isinstance(subject, Episode) else chat(subject.prompt)
    return with_pictures_of(opening, chat(prompt))


def _copies(n: int) -> range:
    require(n <= MOST_SAMPLES, f"{n:,} replies to a prompt are too many, above {MOST_SAMPLES:,}.")
    return range(n)


def _asks_for(asked: Sequence[Play], played: Sequence[Play]) -> bool:
    """Whether the `asked` plays are plain first attempts at the tasks of the `played` ones."""
    is_plain = not any(play.parent or play.guidance or play.opener for play in asked)
    return is_plain and [id(play.task) for play in asked] == [id(play.task) for play in played]


def _again(
    episodes: Sequence[Episode], n: int, pivot: int | Sequence[int], show: Show
) -> list[Play]:
    plays = []
    for parent, turn in zip(episodes, np.broadcast_to(pivot, len(episodes)), strict=True):
        turns = parent.attempt.turns
        require(
            0 <= turn < max(len(turns), 1),
            f"Cannot retry from turn {turn}: episode {parent.attempt.id} has {len(turns)}.",
        )
        fields = {"pivot": int(turn), "guidance": functools.partial(show, parent)}
        plays += [_child(parent, turns=list(turns[:turn]), **fields) for _ in _copies(n)]
    return plays


def _child(parent: Episode, **fields: Any) -> Play:
    return Play(task=parent.task, group=parent.group, seed=parent.seed, parent=parent, **fields)
