"""Upload the app to a Hugging Face Space, and ask for its hardware.

python scripts/deploy_space.py OWNER/NAME [--model M] [--scorer S] [--hardware H] [--dry-run]
"""

import argparse
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import huggingface_hub as hub
from huggingface_hub import errors

ROOT = Path(__file__).resolve().parent.parent
ZEROGPU = hub.SpaceHardware.ZERO_A10G.value  # the flavour kept its name when the cards changed
_AUTO_TABLES = "pinned for LLaDA (1.5 GB), else starter"
_ALONE = "app.py", "requirements.txt", "README.md", "CHANGELOG.md", "CONTRIBUTING.md", "LICENSE"
_FOLDERS = "decoding", "scorers", "unmask", "docs"  # the README links to the manual
_SUFFIXES = ".py", ".js", ".css", ".html", ".toml", ".gz", ".txt", ".jsonl", ".md", ".png", ".gif"


def space_files() -> list[str]:
    inside = (path for folder in _FOLDERS for path in (ROOT / folder).rglob("*"))
    needed = (path.relative_to(ROOT).as_posix() for path in inside if path.suffix in _SUFFIXES)
    return [*_ALONE, *sorted(needed)]


@dataclass(frozen=True)
class Deployment:
    """None leaves a Space's own choice as it is."""

    space: str
    private: bool = False
    model: str | None = None
    scorer: Sequence[str] | None = None
    hardware: str = ZEROGPU

    @property
    def variables(self) -> dict[str, str]:
        stated = {"UNMASK_MODEL": self.model, "UNMASK_SCORER": ",".join(self.scorer or ())}
        return {name: value for name, value in stated.items() if value}

    def plan(self) -> Iterator[str]:
        """What `run` would do. It only reads."""
        new = f"a new {'private' if self.private else 'public'} Space"
        variables, hardware, remote = {}, None, set()
        try:
            info = hub.space_info(self.space)
            variables = {k: v.value for k, v in hub.get_space_variables(self.space).items()}
            hardware = info.runtime and (info.runtime.requested_hardware or info.runtime.hardware)
            remote = {file.rfilename for file in info.siblings or []}
            yield f"{self.space} exists, and stays {'private' if info.private else 'public'}."
        except errors.RepositoryNotFoundError:
            yield f"{self.space} would be {new}."
        except Exception:  # the Hub client and its HTTP library each have their own
            yield (
                f"The Hub cannot be asked about {self.space}. It would be {new} or else "
                f"lose other files in {', '.join(_FOLDERS)}, and its hardware."
            )
        loads = variables | self.variables
        automatic = "GSAI-ML/LLaDA-8B-Instruct (16 GB)" if self.hardware == ZEROGPU else "what fits"
        model, tables = (loads.get(name, "auto") for name in ("UNMASK_MODEL", "UNMASK_SCORER"))
        yield f"Model: {automatic if model == 'auto' else model}."
        yield f"Tables: {_AUTO_TABLES if tables == 'auto' else tables}."
        change = f", in place of {hardware}" * (hardware not in (None, self.hardware))
        billed = "" if self.hardware in (ZEROGPU, "cpu-basic") else ", which is billed by the hour"
        yield f"Hardware: {self.hardware}{change}{billed}."
        ours = set(space_files())
        gone = {name for name in remote - ours if name.partition("/")[0] in _FOLDERS}
        for verb, names in (("Replaces", remote & ours), ("Deletes", gone)):
            if names:
                yield f"{verb} {len(names)} remote files: {', '.join(sorted(names))}."

    def run(self) -> str:
        url = hub.create_repo(
            self.space,
            repo_type="space",
            space_sdk="gradio",
            space_hardware=hub.SpaceHardware(self.hardware),
            private=self.private,
            exist_ok=True,
        )
        for name, value in self.variables.items():  # first, so that no start loads the wrong model
            hub.add_space_variable(self.space, name, value)
        with tempfile.TemporaryDirectory() as staged:
            for name in space_files():
                Path(staged, name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(ROOT / name, Path(staged, name))
            hub.upload_folder(
                repo_id=self.space,
                repo_type="space",
                folder_path=staged,
                delete_patterns=[f"{folder}/*" for folder in _FOLDERS],  # files that are gone
                commit_message="Deploy unmask",
            )
        # Creation leaves an existing Space as it is.
        hub.request_space_hardware(self.space, hub.SpaceHardware(self.hardware))
        return str(url)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("space", metavar="OWNER/NAME")
    parser.add_argument("--model", help="a Hub id; by default LLaDA on ZeroGPU, else what fits")
    parser.add_argument("--scorer", action="append", help="repo@revision or a name; may repeat")
    flavours = [one.value for one in hub.SpaceHardware]
    parser.add_argument("--hardware", default=ZEROGPU, choices=flavours, help="by default ZeroGPU")
    parser.add_argument("--dry-run", action="store_true", help="say what would change, and stop")
    parser.add_argument("--private", action="store_true", help="if the Space has to be created")
    args = parser.parse_args(arguments)
    if not re.fullmatch(r"[\w.-]+/[\w.-]+", args.space):
        parser.error(f"{args.space!r} is not of the form OWNER/NAME")
    for name in filter(None, [args.model, *(args.scorer or ())]):
        if Path(name).exists() or name.startswith((".", "/", "~")):
            parser.error(f"{name} is a path, which the Space will not have; put it on the Hub")
    deployment = Deployment(args.space, args.private, args.model, args.scorer, args.hardware)
    if args.dry_run:
        print(*space_files(), sep="\n", flush=True)
    print(*deployment.plan(), sep="\n", file=sys.stderr)
    if args.dry_run:
        return
    try:
        print(f"Uploaded to {deployment.run()}.")
    except Exception as error:
        cause = " ".join(str(error).split())
        sys.exit(
            f"Cannot deploy to {args.space} (does `hf auth login` have a write token?): {cause}"
        )


if __name__ == "__main__":
    main()
