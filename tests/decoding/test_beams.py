"""Several commits a step, of which the next forward picks one."""

import pytest
from support import MASK, PROMPTS, scripted

import unmask

MODES = [
    {"steps": 4, "length": 24, "min_tokens": 24},
    {"preset": "guided", "length": 24, "block_length": 12, "steps": 6, "cfg_scale": 1},
    {"preset": "llada", "length": 24, "block_length": 12, "steps": 6, "temperature": 2},
    {
        "length": 8,
        "block_length": 8,
        "steps": 3,
        "max_length": 40,
        "min_tokens": 36,
        "threshold": 1,
        "ban": ["the"],
    },
]


def test_a_commit_that_the_next_forward_doubts_gives_way():
    def beliefs(canvas):
        """Positions 0 and 1 are the surest alone, but nothing fits the two together."""
        if canvas[:2] == [4, 5]:
            return [{token: 0.1} for token in (4, 5, 9, 9)]
        if canvas[0] == 4:
            return [{token: 0.9} for token in (4, 8, 6, 7)]
        return [{4: 0.6}, {5: 0.5}, {6: 0.4}, {7: 0.3}]

    asked = {"preset": "llada", "length": 4, "steps": 2}
    *_, alone = unmask.decode_ids(scripted(beliefs), [0], 1, **asked)
    first, last = unmask.decode_ids(scripted(beliefs), [0], 1, beams=2, **asked)
    assert (alone.token_ids, last.token_ids) == ([4, 5, 9, 9], [4, 8, 6, 7])
    assert (first.token_ids, first.settled) == ([4, 5, 1, 1], 0)
    assert (last.reopened, last.committed, last.forwards) == ([1], [1, 2, 3], 2)


@pytest.mark.parametrize("mode", MODES, ids=str)
def test_the_frames_tell_all_that_changed_and_count_every_read(guided, forwards, mode):
    switches = 0
    for prompt in PROMPTS:
        forwards.seen.clear()
        run, canvas = guided.trace(prompt, beams=4, seed=1, **mode), {}
        assert run.result.forwards == len(forwards.seen) == len(run.frames)
        read = sum(len(one.ids) for passes, _ in forwards.seen for one in passes)
        assert run.result.tokens_read == read
        for frame in run.frames:
            predicted = {one.position: one.token_id for one in frame.predictions}
            canvas |= dict.fromkeys(frame.reopened, MASK) | {
                i: predicted[i] for i in frame.committed
            }
            assert frame.token_ids == [canvas.get(i, MASK) for i in range(len(frame.token_ids))]
            assert frame.token_ids[: frame.settled] == run.frames[-1].token_ids[: frame.settled]
            switches += bool(frame.reopened)
        assert guided.branch(run).result.token_ids == run.result.token_ids
        states = [guided.start(prompt, beams=4, seed=1, **mode)]
        while not states[0].done:
            states = guided.advance(states)
        assert states[0].result.token_ids == run.result.token_ids
    assert switches


def test_rivals_that_share_a_cache_read_what_each_would_alone(guided, forwards):
    asked = {"length": 24, "block_length": 12, "steps": 6, "min_tokens": 24, "beams": 4}
    guided.generate(PROMPTS[1], cache="dual", **asked)
    passes = next(passes for passes, _ in reversed(forwards.seen) if len(passes) > 1)
    together = forwards.denoiser(passes).split([len(one.logit_positions) for one in passes])
    for one, logits in zip(passes, together, strict=True):
        assert forwards.denoiser([one]) == pytest.approx(logits, abs=1e-4)


@pytest.mark.parametrize("other", [{"drafts": 2}, {"remask": 1}, {"one_of": ["a"]}], ids=str)
def test_what_beams_cannot_go_with_is_refused(guided, other):
    with pytest.raises(unmask.SettingsError, match="beams cannot be combined"):
        guided.generate("Hi", beams=2, **other)
