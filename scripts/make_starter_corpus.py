"""Sample the starter corpus from a small chat model.

    python scripts/make_starter_corpus.py

Answers are appended to a work file as they come, so a stopped run goes on where it was.
"""

import argparse
import gzip
import json
import random
import re
import tomllib
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
REVISION = "12fd25f77366fa6b3b4b768ec3050bf629380bac"
ROOT = Path(__file__).resolve().parent.parent
PROMPTS = tomllib.loads((ROOT / "scripts/starter_prompts.toml").read_text(encoding="utf-8"))
BATCH = 96
ANSWER_TOKENS = 160


def draw_prompt(rng: random.Random) -> str:
    kind = rng.choices(PROMPTS["kinds"], [kind["share"] for kind in PROMPTS["kinds"]])[0]
    subject, other = rng.sample(kind["subjects"], 2)
    numbers = {"a": rng.randint(12, 99), "b": rng.randint(2, 11)}
    return str(rng.choice(kind["templates"]).format(x=subject, y=other, **numbers))


def is_degenerate(text: str) -> bool:
    """Too short, looping, garbled, or the model talking about itself."""
    words = text.lower().split()
    phrases = list(zip(words, words[1:], words[2:], words[3:], strict=False))
    return (
        len(words) < 8
        or len(set(phrases)) < 0.85 * len(phrases)
        or re.search(r"\b([a-z]+) \1\b|\ufffd|smollm|as an ai|i'm sorry", text.lower()) is not None
    )


@torch.inference_mode()
def sample_answers(model: Any, tokenizer: Any, seed: int) -> list[dict[str, Any]]:
    rng = random.Random(seed)
    torch.manual_seed(seed)
    system = {"role": "system", "content": "Be helpful."}
    chats = [[system, {"role": "user", "content": draw_prompt(rng)}] for _ in range(BATCH)]
    inputs = tokenizer.apply_chat_template(
        chats, add_generation_prompt=True, padding=True, return_tensors="pt"
    )
    outputs = model.generate(
        **inputs, max_new_tokens=ANSWER_TOKENS, do_sample=True, temperature=0.8, top_k=30
    )
    answers = []
    for ids in outputs[:, inputs["input_ids"].shape[1] :].tolist():
        text = tokenizer.decode(ids, skip_special_tokens=True).strip()
        truncated = tokenizer.eos_token_id not in ids
        answers.append({"text": text, "answer_truncated": truncated})
    return answers


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", type=int, default=520_000)
    parser.add_argument("--work", type=Path, default=ROOT / "build/starter-batches.jsonl")
    parser.add_argument("--out", type=Path, default=ROOT / "unmask/data/starter.jsonl.gz")
    args = parser.parse_args()

    tokenizer = AutoTokenizer.from_pretrained(MODEL, revision=REVISION, padding_side="left")
    model = AutoModelForCausalLM.from_pretrained(MODEL, revision=REVISION, dtype=torch.float32)
    args.work.parent.mkdir(parents=True, exist_ok=True)
    args.work.touch()
    batches = [json.loads(line) for line in args.work.read_text().splitlines()]
    kept: dict[str, dict[str, Any]] = {}
    tokens = seed = 0
    while tokens < args.tokens:
        if seed == len(batches):
            batches.append(sample_answers(model, tokenizer, seed))
            with args.work.open("a") as work:
                work.write(json.dumps(batches[seed]) + "\n")
        for answer in batches[seed]:
            if answer["text"] not in kept and not is_degenerate(answer["text"]):
                kept[answer["text"]] = answer
                tokens += len(tokenizer.encode(answer["text"]))
        seed += 1
        print(f"{tokens:,} tokens in {len(kept):,} of {seed * BATCH:,} answers", flush=True)

    lines = "".join(json.dumps(answer) + "\n" for answer in kept.values())
    args.out.write_bytes(gzip.compress(lines.encode(), mtime=0))


if __name__ == "__main__":
    main()
