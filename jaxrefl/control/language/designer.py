"""The base of methods in which a model writes programs, and an agent is trained on each."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrefl.control.agent import Agent
from jaxrefl.control.environments.environment import Environment
from jaxrefl.control.language import models, wording
from jaxrefl.control.language.evidence import NO_SCORE, Candidate, Evidence
from jaxrefl.control.language.imitating import ImitatedReward, Viewing
from jaxrefl.control.language.programs import Output, Sandbox
from jaxrefl.control.networks import flat
from jaxrefl.control.part import Context, Host, State
from jaxrefl.control.playing import Outcome
from jaxrefl.control.replay.buffer import Buffer
from jaxrefl.control.transitions import Metrics, Observation, Transition, where, zeros_like
from jaxrefl.errors import require
from jaxrefl.field_checks import NonNegative, Positive
from jaxrefl.messages import Message
from jaxrefl.sandbox.running import Failed

_MOST_NUMBERS = 1024
_MOST_POOL = 65_536
_LONGEST_FAULT = 600
_TASK = """\
An agent will learn this task by reinforcement learning: {description}

A state is plain Python data, such as: {state}
An action is {action}. An episode has at most {horizon} steps.

Write `def reward(state, action, next_state, terminated)`, which returns a dict of named terms. \
Their sum is the step's reward."""
_OBSERVATION = """ Also write `def observation(state)`, which returns a list of up to {features} \
numbers. The agent sees those, and nothing else."""
_FORM = "Reply with the whole program, in one Python block."


@dataclasses.dataclass(frozen=True, kw_only=True)
class Designer(Agent):
    """Trains a new policy on each program, and acts with the one that has done best in training.

    Programs run only in the sandbox. After each step it evaluates the present one on a pool of
    steps, and networks that are fitted to those values take its place in the compiled loop. The
    metrics "reward_fit" and "observation_fit" are the shares of variance that they explain.

    The run's first step is random play, which gives the first program states to be tried on. The
    environment's success, or else its return, judges policies. No policy learns from it.

    Attributes:
      description: the task in words, with what the numbers of a state mean.
      period: how many of the run's steps a program is trained on.
      tries: the most programs that the model writes after one step. Each that is broken or is
        turned down goes back with the reason. If all are, the last program stays.
      pool: how many steps the networks are fitted on.
    """

    reward: ImitatedReward = ImitatedReward()
    description: str = ""
    period: Positive[int] = 2
    tries: Positive[int] = 4
    pool: Positive[int] = 2048
    tokens: Positive[int] = 1024
    temperature: NonNegative[float] = 0.7
    sandbox: Sandbox = Sandbox()

    @property
    def needs_model(self) -> bool:
        return True

    @property
    def most_features(self) -> int:
        """The length of the longest observation that a program may give. With 0 it gives none."""
        return 0

    def feedback(self, host: Host, evidence: Evidence, last: Candidate | None) -> str:
        """What the model is told before it writes the next program."""
        raise NotImplementedError

    def objection(self, evidence: Evidence, output: Output) -> str:
        """Why a program that runs is not worth training on, or nothing."""
        return ""

    def has_had_its_turn(self, host: Host, evidence: Evidence, last: Candidate) -> bool:
        return len(last.curve) >= self.period

    @functools.cached_property
    def agent(self) -> Agent:
        """What is trained on each program."""
        fields = {field.name: getattr(self, field.name) for field in dataclasses.fields(Agent)}
        if self.most_features:
            sizes = {name: getattr(self.learner, name) for name in ("envs", "rollout", "gamma")}
            fields["learner"] = Viewing(
                inner=self.learner,
                imitator=self.reward.imitator,
                features=self.most_features,
                **sizes,
            )
        return Agent(**fields)

    def check(self, env: Environment) -> None:
        require(
            self.description.strip(),
            f"{type(self).__name__} tells a model the task. Put it in method.description.",
        )
        require(self.pool <= _MOST_POOL, f"The pool holds at most {_MOST_POOL:,} steps.")
        super().check(env)
        self.sandbox.isolation()

    def init(self, context: Context, key: jax.Array) -> State:
        own = self.agent.init(context, key)
        rollout = zeros_like(jax.eval_shape(lambda: self.agent.play(context, own, key)[1]))
        steps = _for_programs(context.env, rollout)
        require(
            (size := flat(steps.observation, 2).shape[-1]) <= _MOST_NUMBERS,
            f"A program reads states of up to {_MOST_NUMBERS:,} numbers, and these have {size:,}.",
        )
        capacity = max(self.pool, 2 * context.env.horizon * self.learner.envs)
        return {
            "agent": own,
            "best": _policy(own),
            "has_program": jnp.array(False),
            "recent": Buffer.empty(steps, capacity),
            "pool": steps[0, jnp.zeros(self.pool, int)],
        }

    def round(self, context: Context, state: State, key: jax.Array) -> tuple[State, Metrics]:
        own, steps, metrics = self.agent.played_round(context, state["agent"], key)
        own["learner"] = where(state["has_program"], own["learner"], state["agent"]["learner"])
        recent = state["recent"].add(_for_programs(context.env, steps))
        return {**state, "agent": own, "recent": recent}, metrics

    def act(
        self, context: Context, state: State, observation: Observation, key: jax.Array
    ) -> jax.Array:
        return self.agent.act(context, state["best"], observation, key)

    def evaluate(
        self, context: Context, state: State, key: jax.Array, episodes: int
    ) -> dict[str, Outcome]:
        return self.agent.evaluate(context, state["best"], key, episodes)

    def ask(self, context: Context, state: State, key: jax.Array) -> Any:
        parts = self.agent.ask(context, state["agent"], key)
        return {"recent": state["recent"], "pool": state["pool"], "parts": parts}

    def answer(self, host: Host, questions: Any) -> Any:
        memory, share = host.memory, max(1 / host.step, 0.25)
        evidence = Evidence.of(questions["recent"], questions["pool"], share, host.rng)
        is_best = evidence.score >= memory.get("best", NO_SCORE)
        memory["best"] = max(evidence.score, memory.get("best", NO_SCORE))
        last = self._reviewed(host, evidence)
        output, new = last and last.output, None
        if last is None or output is None or self.has_had_its_turn(host, evidence, last):
            new = self.write(host, evidence, self.feedback(host, evidence, last))
        if new:
            memory["code"], memory["curve"], output = new[0], [], new[1]
        host.count("programs_trained", bool(new))
        targets = np.zeros((self.pool, 1 + self.most_features), np.float32)
        if output:
            given = np.column_stack([output.reward, output.features])[: self.pool]
            targets[:, : given.shape[1]] = given
        flags = {"is_best": is_best, "is_new": new, "has_program": output}
        parts = questions["parts"] and self.agent.answer(host, questions["parts"])
        answers = {"pool": evidence.pool, "targets": targets, "parts": parts}
        return answers | {name: np.array(bool(x)) for name, x in flags.items()}

    def write(self, host: Host, evidence: Evidence, feedback: str) -> tuple[str, Output] | None:
        """A program that runs and meets no objection, with its output."""
        from jaxrefl.tasks.programs import extraction

        task, repair = self._task(host.env, evidence), ""
        for _ in range(self.tries):
            prompt = Message("user", "\n\n".join(filter(None, [task, feedback, repair, _FORM])))
            options: dict[str, Any] = {"tokens": self.tokens, "temperature": self.temperature}
            code = extraction.program(models.replies(host, [prompt], **options)[0], ["reward"])
            output, fault = self._tried(code, evidence)
            objection = self.objection(evidence, output) if output else ""
            host.keep("programs", {"code": code, "fault": fault, "objection": objection})
            host.count("programs_broken", output is None)
            host.count("programs_turned_down", bool(objection))
            if output and not objection:
                return code, output
            repair = f"Then you wrote:\n{quoted(code)}\n{fault or objection}"
        return None

    def hear(
        self, context: Context, state: State, answers: Any, key: jax.Array
    ) -> tuple[State, Metrics]:
        keys, own, metrics = jax.random.split(key, 4), dict(state["agent"]), Metrics()
        pool, targets, fit = answers["pool"], answers["targets"], self.reward.imitator.fit
        best = where(answers["is_best"], _policy(own), state["best"])
        if answers["parts"]:
            own, metrics = self.agent.hear(context, own, answers["parts"], keys[0])
        inputs = self.reward.inputs(context, pool)
        own["reward"], metrics["reward_fit"] = fit(own["reward"], inputs, targets[:, :1], keys[1])
        fresh = self.agent.learner.init(context.of("learner"), own["running"].observation, keys[2])
        own["learner"] = where(answers["is_new"], fresh, own["learner"])
        if self.most_features:
            own["learner"]["view"], metrics["observation_fit"] = fit(
                own["learner"]["view"], flat(pool.observation), targets[:, 1:], keys[3]
            )
        recent = Buffer(state["recent"].steps, state["recent"].written * ~answers["is_new"])
        kept = {"agent": own, "best": best, "recent": recent, "pool": pool}
        return kept | {"has_program": answers["has_program"]}, metrics

    def _reviewed(self, host: Host, evidence: Evidence) -> Candidate | None:
        """The program of the step that has just been taken. One that now fails is given up."""
        if not (code := host.memory.get("code")):
            return None
        output, fault = self._tried(code, evidence)
        if output:
            host.memory["curve"] = [*host.memory["curve"], evidence.summary(output)]
        else:
            host.memory["code"] = None
        return Candidate(code, host.memory["curve"], output, fault)

    def _tried(self, code: str, evidence: Evidence) -> tuple[Output | None, str]:
        try:
            return self.sandbox.run(code, evidence.steps, self.most_features), ""
        except Failed as failure:
            return None, f"It failed. {failure}"[:_LONGEST_FAULT].encode(errors="replace").decode()

    def _task(self, env: Environment, evidence: Evidence) -> str:
        size = env.actions.size
        choice, vector = f"a whole number below {size}", f"a list of {size} numbers from -1 to 1"
        return (_TASK + (_OBSERVATION if self.most_features else "")).format(
            description=self.description,
            state=wording.shown(evidence.pool[0].observation),
            action=choice if env.actions.is_discrete else vector,
            horizon=env.horizon,
            features=self.most_features,
        )


def quoted(code: str) -> str:
    return f"```python\n{code.strip()}\n```"


def _policy(state: State) -> State:
    return {name: state[name] for name in ("learner", "reward")}


def _for_programs(env: Environment, steps: Transition) -> Transition:
    action = steps.action if env.actions.is_discrete else env.actions.as_vector(steps.action)
    info = {"success": steps.info["success"]} if env.has_success else {}
    return wording.with_states(env, steps).changed(action=action, info=info)
