"""Trains tiny/, the model that answers when there is no hub, on the text that stories.py makes up.

Run with torch and transformers installed: python models/train_tiny.py
Then refresh its expected values: python tests/fixtures/make_answers.py tiny
"""

import json
import random
from pathlib import Path
from typing import Any

import stories
import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
from transformers import LlamaConfig, LlamaForCausalLM

FOLDER = Path(__file__).parent / "tiny"
BOS, EOS = "<s>", "</s>"
BOS_ID, EOS_ID = 0, 1
UNSCORED = -100  # the label that transformers leaves out of the loss
CONTEXT = 1024
STEPS = 1600
STORIES_PER_STEP = 12
LEARNING_RATE = 1.2e-3


def train_tokenizer(generator: random.Random) -> Any:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=800,
        special_tokens=[BOS, EOS],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator((stories.story(generator) for _ in range(2000)), trainer)
    tokenizer.post_processor = processors.TemplateProcessing(f"{BOS} $A", special_tokens=[(BOS, BOS_ID)])
    return tokenizer


def new_model(vocab_size: int) -> Any:
    config = LlamaConfig(
        vocab_size=vocab_size,
        hidden_size=128,
        intermediate_size=320,
        num_hidden_layers=4,
        num_attention_heads=4,
        num_key_value_heads=2,
        max_position_embeddings=CONTEXT,
        initializer_range=0.04,
        tie_word_embeddings=True,
        bos_token_id=BOS_ID,
        eos_token_id=EOS_ID,
    )
    return LlamaForCausalLM(config)


def draw_labels(tokenizer: Any, generator: random.Random) -> Any:
    """[story][position] ids, padded on the right."""
    rows = [tokenizer.encode(stories.story(generator)).ids + [EOS_ID] for _ in range(STORIES_PER_STEP)]
    width = max(map(len, rows))
    return torch.tensor([row + [UNSCORED] * (width - len(row)) for row in rows])


def train(model: Any, tokenizer: Any, generator: random.Random) -> None:
    optimizer = torch.optim.AdamW(model.parameters(), betas=(0.9, 0.95), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, LEARNING_RATE, total_steps=STEPS, pct_start=0.1, cycle_momentum=False
    )
    for step in range(1, STEPS + 1):
        labels = draw_labels(tokenizer, generator)
        loss = model(labels.clamp(min=0), labels=labels, use_cache=False).loss
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        if step % 100 == 0:
            print(f"step {step} of {STEPS}: loss {loss.item():.3f}", flush=True)


def save(model: Any, tokenizer: Any) -> None:
    model.half().save_pretrained(FOLDER)
    tokenizer.save(str(FOLDER / "tokenizer.json"))
    config = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "bos_token": BOS,
        "eos_token": EOS,
        "model_max_length": CONTEXT,
    }
    (FOLDER / "tokenizer_config.json").write_text(json.dumps(config, indent=2) + "\n")


def main() -> None:
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    torch.manual_seed(0)
    generator = random.Random(0)
    tokenizer = train_tokenizer(generator)
    model = new_model(tokenizer.get_vocab_size())
    train(model, tokenizer, generator)
    save(model, tokenizer)


if __name__ == "__main__":
    main()
