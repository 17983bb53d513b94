"""Tries a file of schemas on a model, and checks each answer with `jsonschema`.

python scripts/try_schemas.py FILE MODEL [name=value ...]

Each answer gets a fixed length, a little more than the shortest valid one needs.

FILE has {"name", "schema"} on each line, and perhaps lists of "valid" and "invalid" values. Those
are counted if the constraint would let a model write them as they are.
"""

import json
import sys
import time
from collections import Counter
from pathlib import Path
from statistics import median
from typing import Any

import jsonschema

import unmask
from unmask.constraints.patterns import compiled, pattern_of
from unmask.settings.descriptions import parse_assignments


def is_valid(text: str, schema: Any) -> bool:
    draft = jsonschema.validators.validator_for(schema)
    return draft(schema, format_checker=jsonschema.FormatChecker()).is_valid(json.loads(text))


def main(file: str, model: str, *assignments: str) -> None:
    pipe, settings = unmask.load(model, scorer=None), parse_assignments(" ".join(assignments))
    pipe.generate("Hi", json_schema={"const": 1}, length=4)  # prepares the vocabulary
    counts, seconds = Counter[str](), []
    for row in map(json.loads, Path(file).read_text(encoding="utf-8").splitlines()):
        schema, asked = row["schema"], settings | {"json_schema": row["schema"]}
        counts.update({f"{kind} values": len(row.get(kind, [])) for kind in ("valid", "invalid")})
        try:
            started = time.process_time()
            pattern = pattern_of(asked) or {}
            asked.setdefault("length", pipe._engine.fitter.least_length(pattern) * 3 // 2 + 16)
            pipe._engine.prepare("An example, as JSON:", asked)
            seconds.append(time.process_time() - started)
            text = pipe.generate("An example, as JSON:", **asked).text
        except unmask.UnmaskError as error:
            counts["refused" if isinstance(error, unmask.SettingsError) else "FAILED"] += 1
            print(f"{row['name']}: {error}", flush=True)
            continue
        counts["valid answers" if is_valid(text, schema) else "FAILED"] += 1
        own = compiled(pattern)
        for kind in ("valid", "invalid"):
            texts = (json.dumps(value).encode() for value in row.get(kind, []))
            counts[f"{kind} values allowed"] += sum(map(own.accepts, texts))
    print(model, dict(counts))
    print(f"CPU seconds to prepare: median {median(seconds):.3f}, most {max(seconds):.2f}")
    sys.exit(bool(counts["FAILED"]))


if __name__ == "__main__":
    main(*sys.argv[1:])
