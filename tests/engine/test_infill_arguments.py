"""Every way to run a prompt can also run an infill."""

import pytest
from support import PROMPTS

import unmask

TEXTS = "The old[MASK*3].", "[MASK*2] fox runs."


def test_each_method_fills_the_holes(plain):
    alone = [plain.infill(text).text for text in TEXTS]
    assert [*plain.stream(infill=TEXTS[0])][-1].result.text == alone[0]
    assert [result.text for result in plain.generate_batch(infill=TEXTS)] == alone
    assert [one.text for one in plain.sample(infill=TEXTS[0], n=2, temperature=0)] == alone[:1] * 2
    answers = [plain.infill(TEXTS[0], prompt=prompt).text for prompt in PROMPTS[:2]]
    assert [one.text for one in plain.generate_batch(PROMPTS[:2], infill=TEXTS[0])] == answers


def test_a_hole_in_an_ordinary_prompt_is_pointed_out(plain):
    with pytest.warns(UserWarning, match="infill"):
        plain.generate_batch(TEXTS, length=2)


def test_lists_of_different_lengths_are_refused(plain):
    with pytest.raises(unmask.UnmaskError, match="infill has 2 texts, but there are 5 prompts"):
        plain.generate_batch(PROMPTS, infill=TEXTS)
    with pytest.raises(unmask.UnmaskError, match=r"infill\[1\]: .* has no hole"):
        plain.generate_batch(infill=[TEXTS[0], "None here."])


@pytest.mark.parametrize("text", [*TEXTS, "The [MASK*1-3] sleeps.", "The old[MASK*3]"])
def test_a_finished_infill_has_ended_by_itself(plain, text):
    assert plain.infill(text).finish_reason == "ending"
