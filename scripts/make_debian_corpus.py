"""Makes the English corpus of docs/quality.md from Debian 12's packages, without installing them.

    python scripts/make_debian_corpus.py build/debian.txt

It writes one paragraph a line, shuffled, so that any first part is a sample of the whole. The
packages are in Debian's main section, so their licences are open. The corpus is not shipped.
"""

import gzip
import html
import random
import re
import struct
import subprocess
import sys
import tempfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

_SHORTEST = 40  # characters


def web_page(path: Path) -> Iterable[str]:
    found = re.findall(r'(?s)<(p\b|div class="para")[^>]*>(.*?)</(?:p|div)>', _text(path))
    return (html.unescape(re.sub(r"<[^>]*>", "", inside)) for _, inside in found)


def plain_text(path: Path) -> Iterable[str]:
    return re.split(r"\n[ \t%]*\n", re.sub(r"\b[BCFIL]<([^<>]*)>", r"\1", _text(path)))


def dictionary(path: Path) -> Iterable[str]:
    """Its definitions, without headwords, sources and cross-references."""
    text = gzip.decompress(path.read_bytes()).decode(errors="ignore")
    text = re.sub(r"(?m)^\S.*$", "", text) if path.name != "devil.dict.dz" else text
    text = re.sub(r"\[[^\]]*\]|\\[^\\\n]*\\|[{}]|--[A-Z].*", "", text)
    return re.split(r"\n\s*\n|\n\s+(?:[a-z]+ )?\d+[.:] ", text)


def sword_module(path: Path) -> Iterator[str]:
    """Blocks of marked-up text, each compressed alone. The file beside it says where they are."""
    blocks, index = path.read_bytes(), path.with_name(path.name[:-1] + "s").read_bytes()
    for start, size, _ in struct.iter_unpack("<III", index):
        text = zlib.decompressobj().decompress(blocks[start : start + size]).decode(errors="ignore")
        text = re.sub(r"(?s)<note\b.*?</note>", "", text)
        for part in re.split(r"</?(?:p|br|div|milestone|lg)\b[^>]*>", text):
            yield html.unescape(re.sub(r"<[^>]*>", "", part))


def _text(path: Path) -> str:
    return path.read_text(errors="ignore")


PACKAGES: dict[str, tuple[str, Callable[[Path], Iterable[str]]]] = {
    "anarchism": ("*.html", web_page),
    "debian-handbook": ("en-US/*.html", web_page),
    "dict-devil": ("*.dict.dz", dictionary),
    "dict-foldoc": ("*.dict.dz", dictionary),
    "dict-gcide": ("*.dict.dz", dictionary),
    "dict-jargon": ("*.dict.dz", dictionary),
    "dict-wn": ("*.dict.dz", dictionary),
    "fortunes": ("fortunes/*.u8", plain_text),
    "libreoffice-help-en-us": ("*.html", web_page),
    "linux-doc-6.1": ("_sources/**/*.txt", plain_text),
    "perl-doc": ("*.pod", plain_text),
    "postgresql-doc-15": ("*.html", web_page),
    "python-django-doc": ("*.html", web_page),
    "python3.11-doc": ("*.html", web_page),
    "sword-comm-mhcc": ("*zz", sword_module),
    "sword-comm-tdavid": ("*zz", sword_module),
    "sword-text-web": ("*zz", sword_module),
}


def is_prose(paragraph: str) -> bool:
    others = re.sub(r"[A-Za-z ,.;'\"’“”-]+", "", paragraph)
    spaced = paragraph.count(" ") > len(paragraph) / 9
    return len(paragraph) >= _SHORTEST and spaced and len(others) < 0.04 * len(paragraph)


def paragraphs(package: str, folder: Path) -> set[str]:
    subprocess.run(["apt-get", "download", "-qq", package], cwd=folder, check=True)
    subprocess.run(["dpkg-deb", "-x", *folder.glob("*.deb"), folder], check=True)
    pattern, read = PACKAGES[package]
    found = (part for path in folder.rglob(pattern) if path.is_file() for part in read(path))
    return {*filter(is_prose, (" ".join(part.split()) for part in found))}


def main(out: Path) -> None:
    corpus: set[str] = set()
    for package in PACKAGES:
        with tempfile.TemporaryDirectory() as folder:
            found = paragraphs(package, Path(folder))
        print(f"{package}: {sum(map(len, found)):,} characters", flush=True)
        corpus |= found
    lines = sorted(corpus)
    random.Random(0).shuffle(lines)
    out.write_text("\n".join(lines), encoding="utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
