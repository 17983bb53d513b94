"""The tokens that SmolLM2 reads in a five-turn chat with a system prompt of 1,000 tokens.

python scripts/benchmarks/bench_sharing.py
"""

import time

import unmask

CITIES = "Oslo", "Lima", "Accra", "Hanoi", "Perth"


def main() -> None:
    pipe = unmask.load("HuggingFaceTB/SmolLM2-135M-Instruct", None, "cpu", "float32")
    rules = " ".join(f"Rule {n}: answer briefly, and name the tool you used." for n in range(99))
    system = pipe.tokenizer.decode(pipe.tokenizer.encode(rules)[:1000])
    messages, read, whole = [{"role": "system", "content": system}], 0, 0
    for city in CITIES:
        asked = f'The weather tool gave {{"city": "{city}", "celsius": 14}}. What should I wear?'
        messages.append({"role": "user", "content": asked})
        started = time.process_time()
        result = pipe.generate(messages, length=32)
        messages.append({"role": "assistant", "content": result.text})
        read, whole = read + result.tokens_read, whole + result.tokens_read + result.tokens_cached
        print(
            f"{result.tokens_read:5} read, {result.tokens_cached:5} cached, "
            f"{time.process_time() - started:4.1f} s of CPU: {result.text!r}"
        )
    print(f"{read:,} of {whole:,} tokens were read: {read / whole:.0%}.")


if __name__ == "__main__":
    main()
