"""The experiment of the runs in format_N/, which jaxrefl wrote when its format version was N.

Their config.json has digests of this code, so the code must stay as it is. Orbax's
commit_success.txt names the folder where a run was written, so it is emptied, with its checksum.
"""

import dataclasses

import jaxrefl
from jaxrefl import methods


@dataclasses.dataclass(frozen=True)
class Grader:
    api_key: str

    def __call__(self, reply, task):
        return float(sum(reply.encode()) % 2)


def experiment(steps=2, api_key="made-up-0123456789"):
    grader = Grader(api_key)
    tasks = [jaxrefl.Task(f"t{i}", f"Say {i}.", str(i), verifier=grader) for i in range(8)]
    return jaxrefl.Experiment(
        model="tiny",
        tasks=jaxrefl.tasks.TaskSet(tasks[:6], tasks[6:]),
        method=methods.GRPO(group_size=4),
        sampling=jaxrefl.Sampling(max_new_tokens=6),
        lora=jaxrefl.LoRA(rank=1, targets=("q",)),
        learning_rate=1e-2,
        batch_size=2,
        steps=steps,
        mesh=jaxrefl.Mesh(fsdp=1),
    )
