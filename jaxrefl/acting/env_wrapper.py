"""The base of an environment that stands between a model and another environment."""

from jaxrefl.episodes import Env, Feedback
from jaxrefl.messages import Prompt


class EnvWrapper(Env):
    """Passes every call on to `inner`. Subclasses override what they change."""

    def __init__(self, inner: Env) -> None:
        self.inner, self.replayable, self.concurrency = inner, inner.replayable, inner.concurrency

    def reset(self, seed: int) -> Prompt:
        return self.inner.reset(seed)

    def step(self, reply: str) -> tuple[Prompt | None, Feedback | float | None]:
        return self.inner.step(reply)

    def expert(self) -> str | None:
        return self.inner.expert()

    def close(self) -> None:
        self.inner.close()
