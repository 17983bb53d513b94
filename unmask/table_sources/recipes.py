"""What to count: sources on this machine or on the Hub, given as arguments or in a TOML recipe."""

import os
import re
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Literal

import huggingface_hub
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from scorers.corpora import Corpus
from scorers.rows import format_of
from unmask.errors import UnmaskError
from unmask.files import hub
from unmask.files.small import read_toml

SHIPPED = {path.stem: path for path in (Path(__file__).parent.parent / "data").glob("*.toml")}
_HUB_SOURCE = re.compile(r"hf://datasets/([^/@]+/[^/@]+)(?:@([^/]+))?(?:/(.*))?")


class Ingredient(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    location: str = Field(min_length=1)
    column: str | None = Field(default=None, min_length=1)
    max_tokens: int | None = Field(default=None, ge=1)
    min_characters: int = Field(default=0, ge=0)
    keep_duplicates: bool = False
    whole_files: bool = False


class Recipe(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    version: Literal[1] = 1
    model: str | None = None
    min_trigram_count: int = Field(2, ge=1)
    sources: list[Ingredient] = Field(min_length=1)


def read_recipe(name: str) -> Recipe:
    """Reads a shipped recipe or a file. Its local paths count from its own folder."""
    path = Path(name) if Path(name).is_file() else SHIPPED.get(name)
    if path is None:
        raise UnmaskError(
            f"The recipe {name} is neither a file nor one of {', '.join(sorted(SHIPPED))}."
        )
    try:
        recipe = Recipe.model_validate(read_toml(path))
    except ValidationError as error:
        fault = error.errors()[0]
        where = " ".join(str(part + 1 if isinstance(part, int) else part) for part in fault["loc"])
        keys = ", ".join((Ingredient if len(fault["loc"]) > 1 else Recipe).model_fields)
        cause = f"not one of {keys}" if fault["type"] == "extra_forbidden" else fault["msg"]
        raise UnmaskError(f"{path}: {where}: {cause}.") from None
    for ingredient in recipe.sources:
        if not ingredient.location.startswith("hf://"):
            ingredient.location = str(path.parent / Path(ingredient.location).expanduser())
    if recipe.model and (path.parent / recipe.model).exists():
        recipe.model = str(path.parent / recipe.model)
    return recipe


def locate(ingredient: Ingredient) -> Corpus:
    rules = ingredient.model_dump(exclude={"location"})
    find = _on_hub if ingredient.location.startswith("hf://") else _local
    source = find(ingredient.location, rules)
    if not source.files:
        raise UnmaskError(f"{ingredient.location} holds no text, JSON Lines, CSV or Parquet file.")
    return source


def _is_data(name: str) -> bool:
    hidden = any(part.startswith((".", "__MACOSX", "~$")) for part in name.split("/"))
    return not hidden and format_of(name) is not None


def _local(location: str, rules: dict[str, Any]) -> Corpus:
    path = Path(os.path.abspath(Path(location).expanduser()))  # noqa: PTH100 (keeps a link's name)
    if not path.exists():
        raise UnmaskError(f"The source {location} does not exist.")
    folder, names = path.parent, [path.name]
    if path.is_dir():
        found = (file.relative_to(path).as_posix() for file in path.rglob("*") if file.is_file())
        found = (name for name in found if ".unmask-partial/" not in name)
        folder, names = path, sorted(filter(_is_data, found))
    stamp = str([(s.st_size, s.st_mtime_ns) for s in ((folder / name).stat() for name in names)])
    return Corpus(path.name, names, folder.joinpath, stamp=f"{folder} {stamp}", **rules)


def _on_hub(location: str, rules: dict[str, Any]) -> Corpus:
    parsed = _HUB_SOURCE.fullmatch(location)
    if not parsed:
        raise UnmaskError(
            f"{location} is not of the form hf://datasets/OWNER/NAME[@REVISION][/FILES]."
        )
    repo, revision, pattern = parsed[1], parsed[2], (parsed[3] or "").rstrip("/")
    names = [pattern]
    exact = format_of(pattern) and not re.search(r"[*?[]", pattern)
    if not exact or not re.fullmatch(r"[0-9a-f]{40}", revision or ""):
        try:
            info = huggingface_hub.dataset_info(repo, revision=revision)
        except Exception as error:
            raise UnmaskError(f"Cannot list the dataset {repo}: {hub.cause_of(error)}.") from error
        revision, listed = info.sha, sorted(file.rfilename for file in info.siblings or [])
        patterns = [pattern, f"{pattern}/*"] if pattern else ["*"]
        names = [n for n in listed if _is_data(n) and any(fnmatchcase(n, p) for p in patterns)]
        names = [name for name in names if name not in ("README.md", "dataset_infos.json")]
    return Corpus(
        f"hf://datasets/{repo}",
        names,
        lambda name: hub.download(repo, name, revision, repo_type="dataset"),
        revision,
        **rules,
    )
