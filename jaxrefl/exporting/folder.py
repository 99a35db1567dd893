"""`export`: writes a run's model to a new folder, which appears whole or not at all."""

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax

from jaxrefl import built_in, hosts, mesh
from jaxrefl.derived import peft, settings, sources
from jaxrefl.derived.trained import Trained
from jaxrefl.errors import require, unknown
from jaxrefl.exporting import card, tensors
from jaxrefl.models import ModelInfo
from jaxrefl.models.families import MULTIMODAL
from jaxrefl.models.loading import describe_files
from jaxrefl.models.source import PICTURE_FILES, Derived
from jaxrefl.runs import export_folder
from jaxrefl.runs.address import Address
from jaxrefl.runs.run import Run, StepOrBest
from jaxrefl.training.resuming import trained_tasks

_DTYPES = ("float32", "bfloat16")


@mesh.unset()
def export(
    run: Run | str | os.PathLike[str],
    folder: str | os.PathLike[str],
    *,
    step: StepOrBest | None = None,
    dtype: str = "float32",
    adapter: bool = False,
    role: str = "policy",
) -> Path:
    """Writes a checkpoint with its tokenizer, chat template and model card, and returns `folder`.

    It needs the run's folder and the model that the run started from, but none of your code.

    Args:
      run: a local or gs:// run folder, or what `train` returned.
      folder: a new or empty local folder. It appears whole or not at all.
      step: that of a checkpoint. By default, the last.
      dtype: "float32" or "bfloat16".
      adapter: writes LoRA as a PEFT adapter, and does not merge it into the weights.
      role: which of the run's models. A reward or value model becomes a sequence classifier.
    """
    if dtype not in _DTYPES:
        raise unknown("dtype", dtype, _DTYPES)
    given = os.fspath(run.path if isinstance(run, Run) else run)
    address = Address.of(given) or Address(given)
    trained = sources.trained(address.narrowed(role, step))
    require(
        trained.lora or not adapter,
        f"The role {trained.role!r} of {given} has trained no LoRA adapter. Export its weights.",
    )
    require(
        not (adapter and trained.vision_slots),
        f"{given} has trained vision weights, which an adapter cannot hold. Export its weights.",
    )
    target = Path(folder).expanduser()

    def write() -> None:
        with export_folder.drafting(folder) as draft:
            _write(trained, draft, target.resolve(), dtype, adapter)

    hosts.on_first(write, "export the model") if jax.distributed.is_initialized() else write()
    return target


def _write(trained: Trained, draft: Path, target: Path, dtype: str, adapter: bool) -> None:
    source = trained.source()
    info = describe_files(os.fspath(trained.run.path), source)
    generation = source.json("generation_config.json")
    files = source.small_files()
    files |= {name: data for name in PICTURE_FILES if (data := source.data(name))}
    if not trained.labels:
        generation |= _generation(trained.experiment["sampling"], info)
    files["generation_config.json"] = settings.as_json(generation)
    hashes = trained_tasks.for_export(trained.run, trained.step)
    files[trained_tasks.EXPORTED] = settings.as_json(hashes)
    base = None
    if adapter:
        del files["config.json"]
        base, files[peft.CONFIG] = _write_adapter(trained, draft, target, dtype)
    else:
        files["config.json"] = _config(info, dtype)
        tensors.write_model(draft, info, dtype)
    files["README.md"] = card.text(trained, dtype, base).encode(errors="replace")
    _write_files(draft, files)


def _write_adapter(trained: Trained, draft: Path, target: Path, dtype: str) -> tuple[str, bytes]:
    """Returns the base as the card names it, and the content of adapter_config.json."""
    base, lora, digest = trained.base, trained.lora, trained.first_weights().digest()
    assert base.source and lora
    source = base.source
    name, shown = source.hub_id or os.path.abspath(source.folder), source.hub_id or "BASE"
    if bundled := isinstance(source, Derived) or base.name in built_in.MODELS:
        (draft / peft.BUNDLED).mkdir()
        kept = base if trained.sees else dataclasses.replace(base, vision=None)
        tensors.write_model(draft / peft.BUNDLED, kept, "float32")
        files = settings.files(base, base.config.labels, {}, trained.sees)
        _write_files(draft / peft.BUNDLED, files)
        name, shown = os.fspath(target / peft.BUNDLED), f"DIR/{peft.BUNDLED}"
    kind, inner = source.json("config.json")["model_type"], None
    if kind in MULTIMODAL and (trained.sees or not bundled):
        inner = "text_model" if kind in ("idefics3", "smolvlm") else "language_model"
    adapter = trained.adapter()
    tensors.write_adapter(draft, adapter, dtype, inner, None if bundled else digest)
    (targets, parameters), alpha = (
        tensors.adapted(adapter),
        lora.alpha * (adapter.rank // lora.rank),
    )
    config = {
        "peft_type": "LORA",
        "task_type": "SEQ_CLS" if trained.labels else "CAUSAL_LM",
        "base_model_name_or_path": name,
        "revision": source.folder.name if source.hub_id else None,
        "r": adapter.rank,
        "lora_alpha": int(alpha) if alpha == int(alpha) else alpha,
        "lora_dropout": 0.0,
        "bias": "none",
        # An image encoder has modules of the same names.
        "target_modules": rf".*{inner}\..*\.({'|'.join(targets)})" if inner else targets,
        "modules_to_save": ["score"] if trained.labels else None,
        "inference_mode": True,
    }
    if parameters:
        config["target_parameters"] = [f"experts.{name}" for name in parameters]
    return shown, settings.as_json(config)


def _config(info: ModelInfo, dtype: str) -> bytes:
    """config.json. transformers 4 reads the field torch_dtype, and version 5 reads dtype."""
    assert info.source
    return settings.as_json(
        info.source.json("config.json") | {"dtype": dtype, "torch_dtype": dtype}
    )


def _generation(sampling: Mapping[str, Any], info: ModelInfo) -> dict[str, Any]:
    """The run's sampling settings. top_k is always written, since transformers assumes 50."""
    stops = {"eos_token_id": settings.one_or_all({*info.chat.stop_ids, *sampling["stop_ids"]})}
    if not sampling["temperature"]:
        return stops | {"do_sample": False}
    drawn = {name: float(sampling[name]) for name in ("temperature", "top_p")}
    return stops | {"do_sample": True, **drawn, "top_k": sampling["top_k"] or 0}


def _write_files(folder: Path, files: Mapping[str, bytes]) -> None:
    for name, data in files.items():
        (folder / name).write_bytes(data)
