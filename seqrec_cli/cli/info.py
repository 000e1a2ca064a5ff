import math
import platform
from typing import Annotated, Any

from typer import Option

from seqrec_cli.cli import options
from seqrec_cli.cli.output import print_json, print_table, say
from seqrec_cli.errors import SeqrecError


def info(
    check: Annotated[
        bool,
        Option("--check", help="Run each kernel against its reference, on every device."),
    ] = False,
    gpu: Annotated[
        int | None, Option("--gpu", metavar="N", min=0, help="Check this GPU alone.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Show versions, the kernels in use and the devices.

    Example: seqrec info --check
    """
    import torch

    from seqrec_cli import kernels, versions
    from seqrec_cli.data.workspace import Workspace
    from seqrec_cli.kernels import backend
    from seqrec_cli.kernels.devices import choose_device

    devices = {"cpu": f"{platform.machine()}, {torch.get_num_threads()} threads"}
    for number in range(torch.cuda.device_count()):
        card = torch.cuda.get_device_properties(number)
        devices[f"cuda:{number}"] = f"{card.name}, {card.total_memory / 2**30:.0f} GiB"
    checked = list(devices) if gpu is None else [str(choose_device(gpu))]
    facts: dict[str, Any] = {
        "versions": versions.installed(),
        "kernels": kernels.active(),
        "instruction_sets": backend.instruction_sets(),
        "obstacles": {
            "cpu": backend.cpu_obstacle(),
            "cuda": backend.cuda_obstacle() if len(devices) > 1 else "there is no GPU",
        },
        "devices": devices,
        "workspace": str(Workspace().root.absolute()),
    }
    if check:
        facts["checks"] = [
            {
                "kernel": result.name,
                "device": device,
                "passed": result.passed,
                "error": result.error if math.isfinite(result.error) else None,
            }
            for device in checked
            for result in kernels.self_check(device)
        ]
    (print_json if as_json else _print_facts)(facts)
    if failed := [each for each in facts.get("checks", []) if not each["passed"]]:
        names = ", ".join(f"{each['kernel']} on {each['device']}" for each in failed)
        raise SeqrecError(
            f"These kernels disagree with their references: {names}. Install seqrec again, and "
            "until then set SEQREC_KERNELS=reference."
        )


def _print_facts(facts: dict[str, Any]) -> None:
    say(", ".join(f"{name} {version}" for name, version in facts["versions"].items()))
    say(f"Workspace: {facts['workspace']}")
    say(f"Instruction sets built for this CPU: {', '.join(facts['instruction_sets']) or 'none'}\n")
    rows = []
    for device, about in facts["devices"].items():
        kind = device.partition(":")[0]
        native, obstacle = facts["kernels"][kind], facts["obstacles"][kind]
        fallback = f"PyTorch references, not native kernels: {obstacle}"
        rows.append([device, about, f"native ({native})" if native else fallback])
    print_table(["Device", "Hardware", "Kernels"], rows)
    if "checks" in facts:
        say("")
        print_table(["Kernel", "Device", "Error", "Check"], map(_check_row, facts["checks"]))


def _check_row(check: dict[str, Any]) -> list[str]:
    error = "not finite" if check["error"] is None else f"{check['error']:.1e}"
    return [check["kernel"], check["device"], error, "passed" if check["passed"] else "FAILED"]
