#!/usr/bin/env python3
"""Measures decode under a JSON schema beside plain decode of the same prompts, in int8 without speculation.

  one    one request, with an answer of --new-tokens
  crowd  64 different requests at once, with answers of a quarter as many

The schema asks for more records than an answer has room for, so both sides make as many tokens. Masks cost
most beside a small model with a large vocabulary. The model needs a tokenizer, but its weights may be random.

Example: bench/constrained.py MODEL
"""

import sys
from collections import defaultdict
from itertools import product

from engines import OURS, Ours
from report import Row, table
from rounds import make_parser, processor, run_rounds

CASES = ["one", "crowd"]
TRADES = ["bakers", "nurses", "pilots", "farmers", "teachers", "plumbers", "painters", "lawyers"]
CITIES = ["Lagos", "Lima", "Oslo", "Osaka", "Pune", "Perth", "Cairo", "Quebec"]
PROMPTS = [f"Some {trade} of {city}, as JSON:\n" for trade, city in product(TRADES, CITIES)]
FIELDS = {
    "name": {"type": "string", "maxLength": 40},
    "age": {"type": "integer", "minimum": 18, "maximum": 99},
    "status": {"enum": ["employed", "self-employed", "retired"]},
    "phone": {"type": "string", "pattern": "^[0-9]{3}-[0-9]{4}$"},
    "skills": {"type": "array", "items": {"type": "string"}, "maxItems": 3},
    "about": {"type": "string"},
}
PERSON = {"type": "object", "properties": FIELDS, "required": list(FIELDS), "additionalProperties": False}
SCHEMA = {"type": "array", "items": PERSON, "minItems": 50}


def main() -> None:
    parser = make_parser(__doc__, threads=2, new_tokens=128, rounds=5)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES)
    options = parser.parse_args()
    ours = Ours(options.build, options.model, options.threads)
    rows: dict[str, Row] = defaultdict(Row)
    ways: dict[str, dict[str, object]] = {OURS: {"json_schema": SCHEMA}, "plain": {"ignore_eos": True}}

    def run(case: str) -> None:
        prompts = PROMPTS if case == "crowd" else PROMPTS[:1]
        new = max(options.new_tokens // 4 if case == "crowd" else options.new_tokens, 2)
        for way, keys in ways.items():
            lines = [{"prompt": prompt, **keys} for prompt in prompts]
            result = ours.bench_lines(lines, new_tokens=new, concurrency=len(lines))
            if result["answer_tokens"] != new * len(lines):
                sys.exit(f"an answer ended before {new} tokens. Lower --new-tokens")
            rows[f"{case}, decode"].add(way, result["decode_tokens_per_s"])
            rows[f"{case}, ms to the first token"].add(way, result["ttft_ms"])

    run_rounds(options, run, rows=rows)
    print(f"{processor()}, {options.threads} threads, under a schema:\n\n{table(rows)}")


if __name__ == "__main__":
    main()
