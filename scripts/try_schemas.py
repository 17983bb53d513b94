"""How many answers `jsonschema` accepts, with `json_schema` and without.

python scripts/try_schemas.py FILE MODEL [name=value ...]

FILE has a {"name", "schema"} a line. Without the constraint the prompt shows the schema, the length
is the same, and any JSON object in the answer counts.
"""

import json
import sys
from collections import Counter
from pathlib import Path
from typing import Any

import jsonschema

import unmask
from unmask.settings.described import parse_assignments


def is_valid(text: str, schema: Any, anywhere: bool = False) -> bool:
    try:
        value = (
            json.JSONDecoder().raw_decode(text, text.index("{"))[0]
            if anywhere
            else json.loads(text)
        )
        jsonschema.validate(value, schema)
    except (ValueError, jsonschema.ValidationError):
        return False
    return True


def main(file: str, model: str, *assignments: str) -> None:
    pipe, settings = unmask.load(model), parse_assignments(" ".join(assignments))
    counts = Counter[str]()
    for row in map(json.loads, Path(file).read_text().splitlines()):
        schema = row["schema"]
        try:
            result = pipe.generate("An example, as JSON:", json_schema=schema, **settings)
        except unmask.UnmaskError as error:
            counts["refused"] += 1
            print(f"{row['name']}: {error}", flush=True)
            continue
        counts["valid" if is_valid(result.text, schema) else "INVALID"] += 1
        prompt = f"{json.dumps(schema, separators=(',', ':'))}\nAn example, as JSON:"
        free = pipe.generate(prompt, **settings | {"length": result.settings["length"]})
        counts["valid without it"] += is_valid(free.text, schema, anywhere=True)
    print(model, dict(counts))
    sys.exit(bool(counts["INVALID"]))


if __name__ == "__main__":
    main(*sys.argv[1:])
