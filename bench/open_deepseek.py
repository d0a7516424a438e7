#!/usr/bin/env python3
"""Times the opening of a checkpoint with DeepSeek-V3's names, shapes and types: 163 files in fp8.

The files are sparse, so their 690 GB take 12 MB of the disk. They are removed afterwards. Needs numpy.

Example: bench/open_deepseek.py
"""

import argparse
import json
import tempfile
from pathlib import Path

from engines import measure
from published_models import DEEPSEEK, Tensor, Tensors, deepseek_layer, deepseek_tensors, file_header, under

FILES, LAYERS = 163, 61
CONFIG = DEEPSEEK | {
    "num_hidden_layers": LAYERS,
    "first_k_dense_replace": 3,
    "n_routed_experts": 256,
    "num_nextn_predict_layers": 1,
}


def prediction_layer() -> Tensors:
    """It follows the others, and has an embedding and a head of its own."""
    hidden, vocabulary = CONFIG["hidden_size"], CONFIG["vocab_size"]
    shapes: dict[str, tuple[int, ...]] = {"eh_proj": (hidden, 2 * hidden)}
    shapes.update(dict.fromkeys(["embed_tokens", "shared_head.head"], (vocabulary, hidden)))
    shapes.update(dict.fromkeys(["enorm", "hnorm", "shared_head.norm"], (hidden,)))
    own = {f"{name}.weight": Tensor(shape) for name, shape in shapes.items()}
    return under(f"model.layers.{LAYERS}.", deepseek_layer(CONFIG, LAYERS) | own)


def write_sparse(path: Path, tensors: Tensors) -> None:
    with open(path, "wb") as file:
        written = file.write(file_header(tensors))
        file.truncate(written + sum(tensor.size for tensor in tensors.values()))


def write_checkpoint(folder: Path) -> int:
    """Returns the number of its tensors."""
    tensors = list((deepseek_tensors(CONFIG) | prediction_layer()).items())
    places: dict[str, str] = {}
    for number in range(FILES):
        name = f"model-{number + 1:05}-of-{FILES:06}.safetensors"
        own = dict(tensors[number * len(tensors) // FILES : (number + 1) * len(tensors) // FILES])
        write_sparse(folder / name, own)
        places.update(dict.fromkeys(own, name))
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    (folder / "config.json").write_text(json.dumps(CONFIG))
    return len(tensors)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--programs", type=Path, default=Path(__file__).resolve().parents[1] / "build/bin")
    programs = parser.parse_args().programs
    with tempfile.TemporaryDirectory() as folder:
        count = write_checkpoint(Path(folder))
        command = [str(programs / "llm-cluster"), "inspect", folder, "--quick", "--json", "--quiet"]
        printed, seconds, peak = measure(command)
    print(f"{FILES} files, {count:,} tensors, {json.loads(printed)['parameters']:,} parameters")
    print(f"opened in {seconds:.2f} s and {peak >> 20} MiB")


if __name__ == "__main__":
    main()
