"""Converts the models of race.py to float32 .tflite files, with random weights.

It needs litert-torch, torchvision, timm and transformers, but not litecl.
"""

import argparse
from pathlib import Path

import litert_torch
import torch

import workloads
from architectures import build


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="gets NAME.tflite for each model")
    workloads.add_flag(parser)
    arguments = parser.parse_args()

    arguments.folder.mkdir(parents=True, exist_ok=True)
    for name, workload in arguments.models:
        path, sample = arguments.folder / f"{name}.tflite", torch.from_numpy(workload.sample())
        litert_torch.convert(build(workload.architecture, sample), (sample,)).export(str(path))
        print(path, flush=True)


if __name__ == "__main__":
    main()
