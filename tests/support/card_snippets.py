"""Runs the Python in cards, and sums up what it loaded. As a script, it does so for the cards on a Hub."""

import hashlib
import json
import re
import sys

import datasets


def _rows(table):
    return hashlib.sha256(repr((table.features, table.with_format("arrow")[:].to_pylist())).encode()).hexdigest()


def run_snippet(card):
    """Equal for two cards only if they gave the same rows, weights or prediction."""
    made = {}
    for code in re.findall(r"```python\n(.*?)```", card, re.DOTALL):
        exec(code, made)
    if "result" in made or "model" in made:
        tensors = sorted(made["model"].state_dict().items()) if "model" in made else []
        weights = hashlib.sha256(b"".join(tensor.numpy().tobytes() for _, tensor in tensors)).hexdigest()
        return f"{made.get('result')} {weights}"
    loaded = made.get("dataset") or made["results"]
    return [_rows(table) for table in (loaded.values() if isinstance(loaded, dict) else [loaded])]


if __name__ == "__main__":
    from pathlib import Path

    from huggingface_hub import hf_hub_download

    datasets.config.USE_PARQUET_EXPORT = False  # it would ask a host other than the Hub
    cards = [hf_hub_download(repo, name, repo_type=kind) for kind, repo, name in json.loads(sys.argv[1])]
    print(json.dumps([run_snippet(Path(card).read_text("utf-8")) for card in cards]))
