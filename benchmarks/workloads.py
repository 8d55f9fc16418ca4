"""Lists the models of race.py, each an architecture of architectures.py at one input shape."""

import argparse
import re
from dataclasses import dataclass

import numpy as np

_IMAGE = (224, 224, 3)
_VOCABULARY = 30522


@dataclass(frozen=True)
class Workload:
    architecture: str
    shape: tuple[int, ...]

    def sample(self) -> np.ndarray:
        """Returns seeded images or token ids."""
        random = np.random.default_rng(0)
        if len(self.shape) == 2:
            return random.integers(_VOCABULARY, size=self.shape, dtype=np.int32)
        return random.random(self.shape, np.float32)


WORKLOADS = {
    "resnet50_b1": Workload("resnet50", (1, *_IMAGE)),
    "resnet50_b8": Workload("resnet50", (8, *_IMAGE)),
    "resnet50_b32": Workload("resnet50", (32, *_IMAGE)),
    "vit_base_b1": Workload("vit_b_16", (1, *_IMAGE)),
    "vit_base_b16": Workload("vit_b_16", (16, *_IMAGE)),
    "minilm_l6_b1": Workload("minilm_l6", (1, 128)),
    "minilm_l6_b32": Workload("minilm_l6", (32, 128)),
    "mobilenet_v2_b64": Workload("mobilenet_v2", (64, *_IMAGE)),
    "bert_base_2048": Workload("bert_base", (1, 2048)),
}


def _named(text: str) -> tuple[str, Workload]:
    if text in WORKLOADS:
        return text, WORKLOADS[text]
    if found := re.fullmatch(r"([\w.-]+)=(\w+):([1-9]\d*(?:x[1-9]\d*){1,3})", text):
        return found[1], Workload(found[2], tuple(map(int, found[3].split("x"))))
    raise argparse.ArgumentTypeError(
        f"{text!r} is not NAME=ARCHITECTURE:SHAPE, nor one of {', '.join(WORKLOADS)}"
    )


def add_flag(parser: argparse.ArgumentParser) -> None:
    """Adds --models, whose value is a list of names with their workloads."""
    parser.add_argument(
        "--models",
        type=_named,
        nargs="+",
        default=list(WORKLOADS.items()),
        metavar="NAME",
        help=f"some of {', '.join(WORKLOADS)}, or others such as small=resnet18:4x96x96x3",
    )
