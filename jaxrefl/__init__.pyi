from . import (
    advantages as advantages,
    audits as audits,
    control as control,
    diffusion as diffusion,
    evaluation as evaluation,
    judges as judges,
    losses as losses,
    memory as memory,
    methods as methods,
    models as models,
    parsers as parsers,
    prompts as prompts,
    protein as protein,
    report as report,
    rewards as rewards,
    strategies as strategies,
    tasks as tasks,
    testbed as testbed,
    verifiers as verifiers,
)
from .acting import Actor as Actor, Role as Role
from .comparison import Comparison as Comparison, compare as compare
from .endpoints import Endpoint as Endpoint
from .episodes import (
    Env as Env,
    Episode as Episode,
    Feedback as Feedback,
    Rewarded as Rewarded,
    Task as Task,
    Turn as Turn,
    groups as groups,
    parents as parents,
    scores as scores,
)
from .errors import TransientError as TransientError, UserError as UserError
from .evaluation import Evaluation as Evaluation
from .exporting import export as export
from .learning.compute import Compute as Compute, Kernels as Kernels
from .learning.learner import Learner as Learner
from .learning.moe import MoE as MoE
from .learning.terms import Divergence as Divergence, Term as Term
from .loop.experiment import BaseExperiment as BaseExperiment
from .loop.restoring import restore as restore
from .loop.running import train as train
from .loop.schedule import Checkpoints as Checkpoints
from .loop.trackers import Logging as Logging
from .loop.trainable import Step as Step, Trainable as Trainable
from .mesh import Mesh as Mesh
from .messages import Chat as Chat, Message as Message, Prompt as Prompt
from .models import LoRA as LoRA, Vision as Vision
from .optim import Optimizer as Optimizer
from .pictures import Picture as Picture, Video as Video
from .rows import Row as Row, Span as Span
from .runs import Run as Run
from .runs.measures import Cost as Cost, Measure as Measure
from .sampling import Sampling as Sampling
from .training.curriculum import Curriculum as Curriculum
from .training.experiment import Experiment as Experiment
from .training.method import Method as Method
from .training.notebook.loss_check import check_loss as check_loss
from .training.trainer import Trainer as Trainer

__version__: str
