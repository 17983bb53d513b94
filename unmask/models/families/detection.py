"""Which family a checkpoint belongs to, and what its own files and its name say beyond that."""

import re
from dataclasses import replace
from typing import Any

from unmask.errors import UnmaskError
from unmask.models.backends.pretrained import is_masked_lm
from unmask.models.families.catalogue import BYOD, BYOD_BASES, ENCODER, FAMILIES, Family
from unmask.models.loading.adapter import Adapter
from unmask.models.loading.files import ModelFiles

Config = dict[str, Any]
Recognised = tuple[Family, list[str]]  # and notices

_BYOD_RUN_FILES = "resolved_config.json", "lad_run_config.json"
FETCH_KERNELS = {"mra", "yoso"}  # on CUDA, transformers would run code from the Hub for these
_OF_LLADA_2_2 = "expert_capacity", "delete_token_id", "split_token_id"
_GEMMAS_SAMPLER = {
    "max_denoising_steps": "steps_a_block",
    "t_max": "temperature",
    "t_min": "final_temperature",
    "entropy_bound": "entropy_bound",
    "stability_threshold": "stable_steps",
    "confidence_threshold": "stable_entropy",
}


def recognise(files: ModelFiles, config: Config, adapter: Adapter | None) -> Recognised:
    _refuse_unknown_code(files.name, config)
    run = _byod_run(adapter.files) if adapter else None
    if not adapter or (run is None and not _named(r"(?:^|/|--)(BYOD)-", adapter.files, {})):
        return _by_type(files, config)
    if (base := str(config.get("model_type"))) in BYOD_BASES:
        return _byod(adapter.name, run, base)
    family, notices = _by_type(files, config)
    bases = ", ".join(BYOD_BASES)
    doubt = f"{adapter.name} looks like a BYOD adapter, whose base is one of {bases}"
    if not family.traits.knows_masks and (run is None or "mask_token" in run):
        raise UnmaskError(f"{doubt}; {files.name} would be run from left to right instead.")
    return family, [*notices, f"{doubt}; on {files.name} it is applied as a plain LoRA."]


def _refuse_unknown_code(name: str, config: Config) -> None:
    """Refuses a checkpoint that keeps its base's `model_type` but is read by its own code."""
    import transformers

    model_type, stated = str(config.get("model_type")), config.get("architectures")
    family = FAMILIES.get(model_type, ENCODER)
    is_stock = is_masked_lm(model_type) if family.encoder else not family.traits.knows_masks
    unknown = []
    if isinstance(stated, list) and (is_stock or family.architecture):
        known = {*map(str.lower, [*dir(transformers), str(family.architecture)])}
        unknown += [one for one in map(str, stated) if one.lower() not in known]
    if is_stock and isinstance(own := config.get("auto_map"), dict):
        unknown += [str(own[auto]).split(".")[-1] for auto in own if auto.startswith("AutoModel")]
    if not family.traits.knows_masks and config.get("is_causal") is False:
        unknown.append("is_causal=false")
    if unknown or model_type in FETCH_KERNELS:
        raise UnmaskError(
            f"{name} declares {[*unknown, model_type][0]:.80}, which needs code that unmask does "
            "not have, and unmask runs no remote code."
        )


def _by_type(files: ModelFiles, config: Config) -> Recognised:
    name, model_type = files.name, str(config.get("model_type"))
    if model_type == "a2d-qwen3" and "bd3lm" in name.lower():
        raise UnmaskError(f"{name} is a BD3LM checkpoint, whose sampler is not supported.")
    if model_type == "nemotron_labs_diffusion":
        return _with_block(FAMILIES[model_type], files, config.get("block_size")), []
    if family := FAMILIES.get(model_type):
        refine = {"sdar": _sdar, "llada2_moe": _llada2, "diffusion_gemma": _gemma}.get(model_type)
        return refine(family, files, config) if refine else (family, [])
    if is_masked_lm(model_type):
        return ENCODER, []
    raise UnmaskError(
        f"The config.json of {name} has model_type {model_type!r:.40}, which is neither a masked "
        f"language model nor one of {', '.join(FAMILIES)}."
    )


def _byod_run(files: ModelFiles) -> Config | None:
    """Reads what BYOD's training saved beside an adapter, or above a run's `best` folder."""
    for name in _BYOD_RUN_FILES:
        if files.find(name):
            return files.json(name)
    folder = files.folder.resolve()
    if folder.name == "best" and (folder.parent / _BYOD_RUN_FILES[0]).is_file():
        return ModelFiles(str(folder.parent)).json(_BYOD_RUN_FILES[0])
    return None


def _byod(name: str, run: Config | None, base: str) -> Recognised:
    if run is None:
        raise UnmaskError(
            f"{name} is named like a BYOD adapter, but has no {' or '.join(_BYOD_RUN_FILES)} "
            "to give its mask token."
        )
    mask = run.get("mask_token") or "MASK"
    family = replace(
        BYOD,
        transformers_type=base,
        mask_text=str(mask),
        no_system_turn=base == "gemma2",
        licence_notice=f"The published BYOD adapter for {base} is under {BYOD_BASES[base]}.",
    )
    return family, [f"{name} is read as a BYOD adapter, whose mask is {mask!r:.40}."]


def _sdar(family: Family, files: ModelFiles, config: Config) -> Recognised:
    if "block_size" in config:
        return _with_block(family, files, config["block_size"]), []
    if size := _named(r"SDAR[^/]*-b(8|16|32|64)\b", files, config):
        return _with_block(family, files, int(size)), []
    unknown = f"Nothing in {files.name} gives its block size, so it is 4; else set block_length."
    return family, [] if _named(r"(SDAR)-[\d.]+B-Chat", files, config) else [unknown]


def _llada2(family: Family, files: ModelFiles, config: Config) -> Recognised:
    minor = _named(r"LLaDA-?2[._](\d)", files, config)
    if any(config.get(key) is not None for key in _OF_LLADA_2_2) or minor not in (None, "0", "1"):
        raise UnmaskError(
            f"{files.name} is LLaDA2.2 or later, whose routing by blocks and whose insertions and "
            "deletions are not supported; use LLaDA2.0 or 2.1."
        )
    if minor == "1":
        return replace(family, presets=(*family.presets[1:], family.presets[0])), []
    unknown = (
        f"Nothing in {files.name} tells LLaDA2.0 from 2.1; for 2.1's editing set preset=llada2.1."
    )
    return family, [] if minor else [unknown]


def _gemma(family: Family, files: ModelFiles, config: Config) -> Recognised:
    stated = files.optional_json("generation_config.json")
    stated |= sampler if isinstance(sampler := stated.get("sampler_config"), dict) else {}
    values = {
        ours: stated[its] for its, ours in _GEMMAS_SAMPLER.items() if stated.get(its) is not None
    }
    family = replace(family, preset_values=values)
    return _with_block(family, files, config.get("canvas_length", family.traits.block)), []


def _with_block(family: Family, files: ModelFiles, size: Any) -> Family:
    if type(size) is not int or not 1 <= size <= 4096:
        raise UnmaskError(
            f"The config.json of {files.name} has no usable block size: {size!r:.40}."
        )
    return replace(family, traits=replace(family.traits, block=size))


def _named(pattern: str, files: ModelFiles, config: Config) -> str | None:
    """Finds the group in the model's own name. A cached snapshot has that two folders up."""
    folder = files.folder.absolute()
    name = folder.parent.parent.name if folder.parent.name == "snapshots" else folder.name
    found = re.search(pattern, f"{name}/{config.get('_name_or_path')}", re.IGNORECASE)
    return found[1] if found else None
