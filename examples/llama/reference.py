#!/usr/bin/env python3
"""Answers a prompt greedily with transformers in eager PyTorch, and times its steps."""

import argparse
import sys
import time
from importlib import import_module
from typing import Any

# These are installed only to run this script.
torch: Any = import_module("torch")
transformers: Any = import_module("transformers")

TYPES = {"f32": "float32", "f16": "float16", "bf16": "bfloat16"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--tokens", type=int, default=256)
    parser.add_argument("--precision", choices=TYPES, default="bf16")
    args = parser.parse_args()
    device = "cuda" if torch.cuda.is_available() else "cpu"
    tokenizer = transformers.AutoTokenizer.from_pretrained(args.model)
    model = transformers.AutoModelForCausalLM.from_pretrained(
        args.model, dtype=TYPES[args.precision]
    ).to(device)
    ends = model.generation_config.eos_token_id
    ends = ends if isinstance(ends, list) else [ends]

    fresh: list[int] = tokenizer.apply_chat_template(
        [{"role": "user", "content": args.prompt}],
        add_generation_prompt=True,
        return_dict=False,
    )
    answer: list[int] = []
    arrivals: list[float] = []
    cache = None
    while len(arrivals) < args.tokens:
        with torch.inference_mode():
            step = model(torch.tensor([fresh], device=device), past_key_values=cache)
        fresh, cache = [int(step.logits[0, -1].argmax())], step.past_key_values
        arrivals.append(time.perf_counter())
        if fresh[0] in ends:
            break
        answer += fresh
    print(tokenizer.decode(answer, skip_special_tokens=True))
    if len(arrivals) > 1:
        each = 1e3 * (arrivals[-1] - arrivals[0]) / (len(arrivals) - 1)
        print(
            f"{each:.2f}ms a step after the first, in {args.precision} on {device}",
            file=sys.stderr,
        )


if __name__ == "__main__":
    main()
