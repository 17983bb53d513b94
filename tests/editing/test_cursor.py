"""Completion at an editor's cursor: half-typed words, line ends and long files."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import unmask
from unmask.text.holes import Holes
from unmask.text.messages import Raw

LINE = "The old fox sleeps under the moon."


def between(pipe, before, after, size=range(33), **chosen):
    engine = pipe._engine
    return engine.finish([engine.prepare(None, chosen, Holes([before, after], [size]))])[0]


def make_it_know(whole, pipe, forwards):
    """The model is sure of this one text, on a canvas of its length, and of nothing else."""
    known = np.array([*pipe.tokenizer.codec.prefix, *pipe.tokenizer.encode(whole)])
    model = forwards.denoiser

    def knowing(passes):
        logits = model(passes) * 0
        for own, one in zip(
            logits.split([len(p.logit_positions) for p in passes]), passes, strict=True
        ):
            if len(one.ids) == len(known):
                own[range(len(own)), known[one.logit_positions]] = 20
        return logits

    forwards.denoiser = knowing


@pytest.mark.parametrize("size", ["1", "0-4"])
@pytest.mark.parametrize(
    ("text", "rest"),
    [("The old fox slee{} under the moon.", "ps"), ("The old fox {}eps under the moon.", "sle")],
)
def test_a_hole_finishes_the_word_on_either_side(guided, forwards, text, rest, size):
    make_it_know(LINE, guided, forwards)
    result = guided.infill(text.format(f"[MASK*{size}]"))
    assert (result.text, result.holes[0]["text"], result.finish_reason) == (LINE, rest, "ending")


def test_a_continuation_finishes_the_word_and_does_not_repeat_it(guided, forwards):
    make_it_know("The old fox sleeps under", guided, forwards)
    assert guided.generate(Raw("The old fox slee"), length=2, max_length=2).text == "ps under"


@settings(max_examples=20)
@given(data=st.data())
def test_the_tokens_spell_the_text_wherever_the_cursor_is(plain, data):
    start, end = sorted(data.draw(st.integers(1, len(LINE) - 1)) for _ in range(2))
    size = data.draw(st.sampled_from([1, 3, range(3)]))
    result = between(plain, LINE[:start], LINE[end:], size, temperature=2, seed=start)
    assert result.text == LINE[:start] + result.holes[0]["text"] + LINE[end:]
    assert plain.tokenizer.decode(result.token_ids) == result.text


def test_a_branch_spells_the_same_word_again(guided, forwards, tmp_path):
    make_it_know(LINE, guided, forwards)
    guided.trace(infill="The old fox slee[MASK*?] under the moon.").save(tmp_path / "run.json")
    assert guided.branch(tmp_path / "run.json", reopen=[3]).result.text == LINE


@pytest.mark.parametrize("end", ["\r\n", "\n"])
def test_a_fill_has_the_line_ends_of_its_file(guided, end):
    (newline,) = guided.tokenizer.encode("\n")
    result = between(guided, f"2,{end}3,", "4", 1, logit_bias={newline: 100})
    assert result.text == f"2,{end}3,{end}4"


@pytest.mark.parametrize("size", [2, range(3)])
def test_a_file_longer_than_the_context_is_read_around_the_hole(guided, forwards, size):
    before, after = f"{LINE}\n" * 2000 + "The red ", " sleeps.\n" + f"{LINE}\n" * 2000
    result = between(guided, before, after, size, steps=2)
    assert result.text == before + result.holes[0]["text"] + after
    read = guided.tokenizer.decode(forwards.seen[-1][0][0].ids)
    assert "The red" in read
    assert "sleeps." in read


def test_filling_the_middle_of_a_file_reads_it_few_times(guided):
    half = "def f(x):\n    return x + 1\n" * 8
    assert len(guided.tokenizer.encode(half * 2)) >= 350
    assert between(guided, half, half, preset="balanced").tokens_read < 46_879 / 4


def test_a_text_that_cannot_be_cut_is_refused_with_its_true_size(plain):
    middle = f"{LINE} " * 700
    size = len(plain.tokenizer.encode(middle)) + 2 + len(plain.tokenizer.codec.prefix)
    with pytest.raises(unmask.UnmaskError, match=f"have {size:,} tokens"):
        plain.infill(f"[MASK]{middle}[MASK]")


@pytest.mark.parametrize(
    ("before", "after", "rest"),
    [
        ("Thank you very mu", " for your help.", "ch"),
        ("Who is going to man", " the new team?", "age"),
        ("The componen", " is broken.", "t"),
        ("We bought two spoo", " of thread.", "ls"),
        ("Thank you very ", "ch for your help.", "mu"),
        ("Thank you very much", " your help.", " for"),
    ],
)
def test_modernbert_finishes_a_word_only_if_it_is_half_typed(modernbert, before, after, rest):
    assert between(modernbert, before, after, range(9)).holes[0]["text"] == rest


def test_modernbert_continues_a_half_typed_word(modernbert):
    assert modernbert.generate("Thank you very mu", length=4).text.startswith("ch")
