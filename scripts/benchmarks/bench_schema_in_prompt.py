"""How many fields a chat model gets right, with the schema in its prompt and without.

python scripts/benchmarks/bench_schema_in_prompt.py [MODEL]

The 30 texts and their right values are model-written. Both ways are constrained and greedy.
"""

import json
import sys
from typing import Any

import numpy as np

import unmask


def field(kind: str | list[str], description: str) -> dict[str, Any]:
    return ({"type": kind} if isinstance(kind, str) else {"enum": kind}) | {
        "description": description
    }


TASKS: list[tuple[str, dict[str, Any], dict[str, tuple[Any, ...]]]] = [
    (
        "Extract the person",
        {
            "name": field("string", "First name only"),
            "age": field("integer", "In years"),
            "city": field("string", "Where they live now"),
        },
        {
            "Maria Lopez, 34, moved from Lima to Madrid.": ("Maria", 34, "Madrid"),
            "Tom Baker lives in Leeds and is 58.": ("Tom", 58, "Leeds"),
            "At 19, Aiko Sato still lives in Osaka.": ("Aiko", 19, "Osaka"),
            "Oslo is home to Nils Berg, aged 41.": ("Nils", 41, "Oslo"),
            "Born in Pune, Ravi Rao (27) lives in Delhi.": ("Ravi", 27, "Delhi"),
            "Anna Weber of Bonn turned 66 today.": ("Anna", 66, "Bonn"),
        },
    ),
    (
        "Classify this review",
        {
            "product": field("string", "The thing reviewed, in one word"),
            "sentiment": field(["good", "bad"], "The writer's opinion"),
            "returned": field("boolean", "Whether it was sent back"),
        },
        {
            "I love this kettle and use it daily.": ("kettle", "good", False),
            "The lamp broke at once, so I sent it back.": ("lamp", "bad", True),
            "An awful chair, but I kept it.": ("chair", "bad", False),
            "Lovely jacket, but I returned it for the size.": ("jacket", "good", True),
            "The best phone that I have owned.": ("phone", "good", False),
            "I returned the noisy, useless fan.": ("fan", "bad", True),
        },
    ),
    (
        "Extract the order",
        {
            "item": field("string", "What was bought"),
            "quantity": field("integer", "How many"),
            "price": field("number", "Of one item"),
        },
        {
            "3 pens at $2 each, $6 in all.": ("pens", 3, 2),
            "Please send twelve eggs at $0.5 each.": ("eggs", 12, 0.5),
            "For $40 I got 4 books, $10 apiece.": ("books", 4, 10),
            "Two tickets, $15 each.": ("tickets", 2, 15),
            "Mugs cost $7 and we need 9.": ("mugs", 9, 7),
            "We bought 5 towels for $8 each.": ("towels", 5, 8),
        },
    ),
    (
        "Extract the trip",
        {
            "origin": field("string", "The city of departure"),
            "destination": field("string", "The city of arrival"),
            "mode": field(["air", "rail", "road"], "How they travel"),
        },
        {
            "I fly from Rome to Cairo.": ("Rome", "Cairo", "air"),
            "We take the train to Paris from Lyon.": ("Lyon", "Paris", "rail"),
            "She drove from Austin to Dallas.": ("Austin", "Dallas", "road"),
            "The bus reaches Porto after leaving Lisbon.": ("Lisbon", "Porto", "road"),
            "His plane left Seoul for Tokyo.": ("Seoul", "Tokyo", "air"),
            "A sleeper train runs from Vienna to Berlin.": ("Vienna", "Berlin", "rail"),
        },
    ),
    (
        "Extract the event",
        {
            "weekday": field("string", "The day's full English name"),
            "hour": field("integer", "From 0 to 23"),
            "place": field("string", "Where it is, in one word"),
        },
        {
            "Lunch on Monday at 1 pm in the canteen.": ("Monday", 13, "canteen"),
            "Meet me in the library, Fri 9 am.": ("Friday", 9, "library"),
            "Yoga is in the gym at 18:00 on Tuesday.": ("Tuesday", 18, "gym"),
            "Sunday's picnic in the park starts at 11 am.": ("Sunday", 11, "park"),
            "The talk is at the museum on Wed at 7 pm.": ("Wednesday", 19, "museum"),
            "Be at the station by 6 am on Saturday.": ("Saturday", 6, "station"),
        },
    ),
]


def main(model: str = "HuggingFaceTB/SmolLM2-360M-Instruct") -> None:
    pipe = unmask.load(model, scorer=None)
    right: dict[bool, list[int]] = {False: [], True: []}  # fields of each case
    for task, properties, cases in TASKS:
        schema = {"type": "object", "properties": properties, "required": [*properties]}
        prompts = [f"{task} as JSON: {text}" for text in cases]
        for shown, counts in right.items():
            results = pipe.generate_batch(
                prompts, json_schema=schema, schema_in_prompt=shown, length=40
            )
            for result, wanted in zip(results, cases.values(), strict=True):
                pairs = zip(json.loads(result.text).values(), wanted, strict=True)
                counts.append(sum(a == b or str(a).lower() == str(b).lower() for a, b in pairs))
                print(shown, counts[-1], result.text, flush=True)
    without, shown_it = (np.array(counts) / 3 for counts in right.values())
    gains = np.random.default_rng(0).choice(shown_it - without, (10_000, len(without))).mean(1)
    low, high = np.percentile(gains, [2.5, 97.5])
    print(f"Fields right: {without.mean():.0%} without the schema, {shown_it.mean():.0%} with it.")
    print(f"The difference has a 95% bootstrap interval of {low:+.0%} to {high:+.0%}.")


if __name__ == "__main__":
    main(*sys.argv[1:])
