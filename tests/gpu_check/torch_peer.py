"""All that the check asks of PyTorch and transformers. Beside a simulated GPU they use the CPU."""

from __future__ import annotations

import contextlib
import gc
import importlib.metadata
import inspect
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from part import Part, Skip
from torch.nn.attention.bias import causal_lower_right
from torch.nn.functional import linear, scaled_dot_product_attention

WARM_UPS, RUNS = 3, 7  # as in timing.c
FILLING_ROWS = 8192  # of each step that fills a cache


@contextlib.contextmanager
def skipping_failures() -> Iterator[None]:
    """Too little memory, no compiler or another version's interface is no fault of what is being checked."""
    try:
        yield
    except Skip:
        raise
    except Exception as problem:
        raise Skip(f"PyTorch failed: {type(problem).__name__}: {str(problem)[:300]}") from None


def load_transformers() -> Any:
    try:
        import transformers
    except ImportError as problem:
        raise Skip(f"transformers does not load: {problem}") from None
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers


class Peer:
    def __init__(self, part: Part) -> None:
        self.part, self.on_gpu = part, not part.simulated
        if self.on_gpu and not torch.cuda.is_available():
            raise Skip(f"PyTorch {torch.__version__} sees no GPU")
        self.device = "cuda" if self.on_gpu else "cpu"
        self.holds_model = False  # in the compiler's caches
        torch.set_grad_enabled(False)
        torch.manual_seed(0)

    def versions(self) -> dict[str, str]:
        found = {"torch": str(torch.__version__), "device": self.device}
        try:
            return found | {"transformers": importlib.metadata.version("transformers")}
        except importlib.metadata.PackageNotFoundError:
            return found

    def release(self) -> None:
        self.holds_model = False
        torch.compiler.reset()
        gc.collect()
        if self.on_gpu:
            torch.cuda.empty_cache()

    def noise(self, *size: int) -> Any:
        return torch.randn(size, dtype=torch.bfloat16, device=self.device)

    # ---- Times ----

    def time_best(self, work: Callable[[], object], before: Callable[[], object] = lambda: None) -> float:
        wait = torch.cuda.synchronize if self.on_gpu else lambda: None
        times = []
        for _ in range(WARM_UPS + RUNS):
            before()
            wait()
            start = time.perf_counter()
            work()
            wait()
            times.append(time.perf_counter() - start)
        return min(times[WARM_UPS:])

    def time_kernel(self, make: Callable[[], Callable[[], object]], read_bytes: int) -> float:
        """In a graph, and taking turns among tensors that overflow the L2 cache, as `speed` does."""
        if not self.on_gpu:
            return self.time_best(make())
        repeats = max(2, min(200, 2**33 // read_bytes))
        copies = min(repeats, 1 + 8 * torch.cuda.get_device_properties(0).L2_cache_size // read_bytes)
        calls = [make() for _ in range(copies)]
        calls[0]()  # which loads its kernels
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            for repeat in range(repeats):
                calls[repeat % copies]()
        return self.time_best(graph.replay) / repeats

    def time_product(self, outputs: int, inputs: int, rows: int) -> float:
        values = self.noise(rows, inputs)

        def make() -> Callable[[], object]:
            weights = self.noise(outputs, inputs)
            return lambda: linear(values, weights)

        return self.time_kernel(make, 2 * outputs * inputs)

    def time_attention(
        self, prefill: bool, heads: int, kv_heads: int, size: int, rows: int, context: int
    ) -> float:
        sequences, length = (1, rows) if prefill else (rows, 1)
        queries = self.noise(sequences, heads, length, size)
        # is_causal would put the queries at the context's start.
        options: dict[str, Any] = {"attn_mask": causal_lower_right(length, context)} if prefill else {}

        def make() -> Callable[[], object]:
            keys, values = (self.noise(sequences, kv_heads, context, size) for _ in range(2))
            return lambda: scaled_dot_product_attention(queries, keys, values, enable_gqa=True, **options)

        return self.time_kernel(make, 4 * sequences * kv_heads * context * size)

    def time_step(self, prefill: bool, layers: int, rows: int, context: int) -> float:
        """One call of the compiled model, with the choice of a token and none of generate's own work."""
        transformers = load_transformers()
        room = context if prefill else context + WARM_UPS + RUNS
        options = self.part.shape().config() | {"num_hidden_layers": layers, "max_position_embeddings": room}
        with torch.device(self.device):
            config = transformers.AutoConfig.for_model(**options)
            model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
        cache = transformers.StaticCache(config=config, max_cache_len=room)
        takes_cache_position = "cache_position" in inspect.signature(model.forward).parameters

        def step(tokens: Any, positions: Any) -> Any:
            place = {"cache_position": positions} if takes_cache_position else {}
            output = model(
                tokens, position_ids=positions[None], past_key_values=cache, logits_to_keep=1, **place
            )
            return output.logits.argmax(-1)

        sequences = 1 if prefill else rows
        tokens = torch.randint(config.vocab_size, (sequences, context), device=self.device)
        positions = torch.arange(room, device=self.device)
        chunk = max(1, FILLING_ROWS // sequences)
        for begin in range(0, context - 1, chunk):  # a cache makes its tensors in its first step
            end = min(begin + chunk, context - 1)
            step(tokens[:, begin:end], positions[begin:end])

        compiled = torch.compile(step, mode="reduce-overhead", fullgraph=True, dynamic=False)
        if prefill:
            return self.time_best(lambda: compiled(tokens, positions).tolist(), before=cache.reset)
        last, position = tokens[:, -1:].clone(), positions[context - 2 : context - 1].clone()
        return self.time_best(lambda: compiled(last, position).tolist(), before=lambda: position.add_(1))

    @skipping_failures()
    def time_case(self, kind: str, prefill: bool, sizes: dict[str, int]) -> float:
        if self.holds_model:
            self.release()
        if kind == "product":
            return self.time_product(**sizes)
        self.holds_model = kind == "step"
        return (self.time_step if kind == "step" else self.time_attention)(prefill, **sizes)

    # ---- Log-probabilities ----

    @skipping_failures()
    def score_texts(self, folder: Path, texts: list[list[int]]) -> tuple[list[float], list[float]]:
        """Those of every token but a text's first: in fp32, and in the checkpoint's bf16."""
        model = load_transformers().AutoModelForCausalLM.from_pretrained(folder, dtype=torch.bfloat16)

        def score() -> list[float]:
            scores = []
            for text in texts:
                tokens = torch.tensor(text, device=self.device)
                logprobs = model(tokens[None]).logits[0, :-1].float().log_softmax(-1)
                scores += logprobs.gather(1, tokens[1:, None])[:, 0].tolist()
            return scores

        def cast_to(dtype: Any) -> Callable[..., None]:
            def cast(module: Any, *_: object) -> None:
                module.to(dtype)

            return cast

        model.to(self.device)
        rounded = score()
        for module in model.modules():  # one matrix at a time is fp32, so that it needs no more memory
            if list(module.parameters(recurse=False)):
                module.register_forward_pre_hook(cast_to(torch.float32))
                module.register_forward_hook(cast_to(torch.bfloat16))
        return score(), rounded
