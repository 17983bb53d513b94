"""Upload the app to a Hugging Face Space, and ask for ZeroGPU hardware.

python scripts/deploy_space.py OWNER/NAME [--dry-run]
"""

import argparse
import re
import shutil
import sys
import tempfile
from pathlib import Path

import huggingface_hub as hub

ROOT = Path(__file__).resolve().parent.parent
ZEROGPU = hub.SpaceHardware.ZERO_A10G  # the flavour kept its name when the cards changed
_ALONE = "app.py", "requirements.txt", "README.md", "LICENSE", "docs/page.png"
_PACKAGES = "decoding", "scorers", "unmask"
_SUFFIXES = ".py", ".js", ".css", ".html", ".toml", ".gz", ".txt", ".jsonl"


def space_files() -> list[str]:
    inside = (path for package in _PACKAGES for path in (ROOT / package).rglob("*"))
    needed = (path.relative_to(ROOT).as_posix() for path in inside if path.suffix in _SUFFIXES)
    return [*_ALONE, *sorted(needed)]


def deploy(space: str, private: bool = False) -> None:
    url = hub.create_repo(
        space,
        repo_type="space",
        space_sdk="gradio",
        space_hardware=ZEROGPU,
        private=private,
        exist_ok=True,
    )
    with tempfile.TemporaryDirectory() as staged:
        for name in space_files():
            Path(staged, name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, Path(staged, name))
        hub.upload_folder(
            repo_id=space,
            repo_type="space",
            folder_path=staged,
            delete_patterns=[f"{package}/*" for package in _PACKAGES],  # modules that are gone
            commit_message="Deploy unmask",
        )
    hub.request_space_hardware(space, ZEROGPU)  # creation leaves an existing Space as it is
    print(f"Uploaded to {url}. Its first start downloads about 17 GB.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("space", metavar="OWNER/NAME")
    parser.add_argument("--dry-run", action="store_true", help="list the files and stop")
    parser.add_argument("--private", action="store_true", help="if the Space has to be created")
    args = parser.parse_args()
    if not re.fullmatch(r"[\w.-]+/[\w.-]+", args.space):
        parser.error(f"{args.space!r} is not of the form OWNER/NAME")
    if args.dry_run:
        print(*space_files(), sep="\n")
        print(f"Would upload these to {args.space} and ask for {ZEROGPU.value}.", file=sys.stderr)
        return
    try:
        deploy(args.space, args.private)
    except Exception as error:  # the Hub client and its HTTP library each have their own
        cause = " ".join(str(error).split())
        sys.exit(
            f"Cannot deploy to {args.space} (does `hf auth login` have a write token?): {cause}"
        )


if __name__ == "__main__":
    main()
