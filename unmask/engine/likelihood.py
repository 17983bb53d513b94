"""The likelihood of a text, after a prompt."""

from typing import Any

import numpy as np

from decoding.likelihood import Likelihood, Masked, causal
from unmask.engine.engine import Engine
from unmask.errors import UnmaskError, explained
from unmask.text.encoded_prompt import EncodedPrompt, check_ids, check_text, closing_ids, for_answer
from unmask.text.messages import Raw, TokenIds, as_messages, as_prompt


def likelihood(
    engine: Engine, prompt: Any, answer: Any, samples: int, seed: int, with_greedy: bool = False
) -> Likelihood:
    prompt, answer = as_prompt(prompt), as_prompt(answer)
    if not isinstance(answer, str | TokenIds):
        raise UnmaskError(f"The answer must be text or token ids, not {type(answer).__name__}.")
    if not isinstance(seed, int | np.integer):
        raise UnmaskError(f"seed must be a whole number, not {seed!r:.60}.")
    if isinstance(answer, TokenIds):
        check_ids(answer, "answer", engine.checkpoint)
        encoded, ids = _encoded(engine, prompt, "")[0], [*answer]
    else:
        check_text(answer, "answer", engine.checkpoint)
        encoded, ids = _encoded(engine, prompt, answer)
    size, context = len(encoded.before) + len(ids) + len(encoded.after), engine.checkpoint.context
    if size > context:
        raise UnmaskError(
            f"The prompt and the answer have {size:,} tokens; the context is {context:,}."
        )
    return of_ids(engine, encoded, ids, samples, seed, with_greedy)


def of_ids(
    engine: Engine,
    encoded: EncodedPrompt,
    answer: list[int],
    samples: int,
    seed: int,
    with_greedy: bool,
) -> Likelihood:
    traits, start = engine.abilities.traits, len(encoded.before)
    ids = np.array([*encoded.before, *answer, *encoded.after], np.int64)
    if not traits.sees_ahead and not traits.lead:
        kind = engine.checkpoint.family.kind
        raise UnmaskError(f"Likelihoods are not computed for a {kind} model.")
    if not answer:
        return Likelihood(0.0, True)
    with explained():
        if not traits.sees_ahead:
            return causal(engine.scheduler.forward, ids, start)
        mask_id = engine.checkpoint.vocabulary.mask_id
        masked = Masked(
            engine.scheduler.forward, traits, mask_id, ids, range(start, start + len(answer))
        )
        bound = masked.bound(samples, np.random.default_rng(int(seed) % 2**64))
        return Likelihood(bound, with_greedy and masked.is_greedy())


def opening(engine: Engine) -> EncodedPrompt:
    """For a text with no prompt. A model that predicts the next token needs one to start from."""
    checkpoint = engine.checkpoint
    before = [*checkpoint.tokenizer.codec.prefix]
    if not before and engine.abilities.traits.shift:
        start = checkpoint.tokenizer.id_of("bos_token")
        before = [(checkpoint.eos_id or 0) if start is None else start]
    return EncodedPrompt(before, closing_ids(checkpoint), continues=True)


def _encoded(engine: Engine, prompt: Any, answer: str) -> tuple[EncodedPrompt, list[int]]:
    encode = engine.checkpoint.tokenizer.encode
    if isinstance(prompt, str) and not prompt.strip():
        return opening(engine), encode(prompt + answer)
    encoded = for_answer(prompt, engine.checkpoint)
    if not encoded.continues or isinstance(prompt, TokenIds):
        return encoded, encode(answer)
    if not isinstance(prompt, Raw):
        last = as_messages(prompt)[-1]["content"]
        return encoded, encode(last[len(last.rstrip(" ")) :] + answer)
    # As the harness has it: trailing white space belongs to the answer, and both are split as one.
    kept = for_answer(Raw(prompt.rstrip()), engine.checkpoint)
    return kept, encode(prompt + answer)[len(encode(prompt.rstrip())) :] or encode(answer)
