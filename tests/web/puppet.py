"""A model that says what a test tells it to, with tiny-llada's tokens."""

import openai
import tokenizers
import torch
from support import EOT, LLADA

TOKENS = tokenizers.Tokenizer.from_file(str(LLADA / "tokenizer.json"))
_END_OF_HEADER = TOKENS.token_to_id("<|end_header_id|>")


class Puppet(torch.nn.Module):
    """`say(prompt)` gives the answer to a chat. The model is surer of its earlier tokens."""

    def __init__(self):
        super().__init__()
        self.say, self.prompt = lambda prompt: "Hello.", None

    def forward(self, rows):
        logits = torch.zeros(*rows.shape, 512)
        logits[..., 0] = rows[:, -1:] / 1000  # it must seem to see to its right
        for row, ids in zip(logits, rows.tolist(), strict=True):
            if _END_OF_HEADER in ids:
                start = len(ids) - ids[::-1].index(_END_OF_HEADER) + len(TOKENS.encode("\n\n").ids)
                self.prompt = TOKENS.decode(ids[:start], skip_special_tokens=False)
                answer = [*TOKENS.encode(self.say(self.prompt)).ids, *[EOT] * len(ids)]
                places = torch.arange(start, len(ids))
                row[places, answer[: len(places)]] += 16 - (places - start) / 100
        return logits


def strict_client(url):
    """It validates every reply against the types of the `openai` package."""
    return openai.OpenAI(
        base_url=url, api_key="unused", max_retries=0, _strict_response_validation=True
    )
