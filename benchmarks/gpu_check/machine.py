"""Names the card. Prints nothing if there is none, and fails if the CUDA kernels cannot run."""

import sys

import torch

from seqrec_cli import kernels, versions
from seqrec_cli.errors import InputError
from seqrec_cli.kernels.backend import cuda_obstacle
from seqrec_cli.kernels.devices import choose_device

if __name__ == "__main__":
    try:
        device = choose_device(0)
    except InputError as error:
        sys.exit(str(error))
    card = torch.cuda.get_device_properties(device)
    print(
        f"- {card.name}: compute capability {card.major}.{card.minor}, "
        f"{card.multi_processor_count} multiprocessors, {card.total_memory / 2**30:.0f} GiB"
    )
    print("-", ", ".join(f"{name} {version}" for name, version in versions.installed().items()))
    print("- Kernels:", ", ".join(f"{kind} {name}" for kind, name in kernels.active().items()))
    if obstacle := cuda_obstacle():
        sys.exit(f"The CUDA kernels are not in use: {obstacle}.")
