"""Writes a trained model as a diffusers pipeline."""

import json
import os
import shutil
from pathlib import Path
from typing import Any

from jaxrefl.diffusion.models import loading, weight_files
from jaxrefl.diffusion.models.configs import read_json
from jaxrefl.diffusion.models.pipeline import Pipeline, Weights
from jaxrefl.diffusion.schedules import Diffusion, DiffusionSampling
from jaxrefl.runs import export_folder

_NOISE_SCHEDULE = (
    *("num_train_timesteps", "beta_start", "beta_end", "beta_schedule", "trained_betas"),
    "prediction_type",
)


def write(
    pipeline: Pipeline,
    weights: Weights,
    sampling: DiffusionSampling,
    folder: str | os.PathLike[str],
) -> None:
    """The `pipeline`, with these `weights` for its denoiser, and a scheduler for `sampling`."""
    source = pipeline.folder
    index = read_json(source / loading.INDEX)
    index.pop("_module", None)  # Some old pipelines name a file of code that they do not have.
    documents = {"unet/config.json": read_json(loading.component(source, "unet") / "config.json")}
    if "scheduler" in index:
        scheduler = documents[f"scheduler/{loading.SCHEDULER}"] = _scheduler(pipeline, sampling)
        index["scheduler"] = ["diffusers", scheduler["_class_name"]]
        if index["_class_name"] != "StableDiffusionPipeline":
            is_ddim = scheduler["_class_name"] == "DDIMScheduler"
            index["_class_name"] = "DDIMPipeline" if is_ddim else "DDPMPipeline"

    with export_folder.drafting(folder) as draft:

        def place(name: str) -> Path:
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            return draft / name

        for name in loading.OTHER_FILES:
            if (source / name).is_file():
                shutil.copyfile(source / name, place(name))
        place(f"unet/{weight_files.NAME}").write_bytes(weight_files.to_bytes(weights))
        for name, document in {**documents, loading.INDEX: index}.items():
            place(name).write_text(json.dumps(document, indent=2) + "\n")


def _scheduler(pipeline: Pipeline, sampling: DiffusionSampling) -> dict[str, Any]:
    own = read_json(loading.component(pipeline.folder, "scheduler") / loading.SCHEDULER)
    process = pipeline.process
    if not isinstance(process, Diffusion):
        return own
    config = {name: own[name] for name in _NOISE_SCHEDULE if name in own} | {
        "clip_sample": process.clip is not None,
        "clip_sample_range": process.clip or 1.0,
        "timestep_spacing": sampling.spacing or process.spacing,
        "steps_offset": process.offset,
    }
    if sampling.sampler == "ddpm":
        variance = "fixed_large" if process.large_variance else "fixed_small"
        return {"_class_name": "DDPMScheduler", **config, "variance_type": variance}
    return {"_class_name": "DDIMScheduler", **config, "set_alpha_to_one": process.ends_clean}
