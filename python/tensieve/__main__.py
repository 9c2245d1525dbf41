"""`python -m tensieve`: the devices, their kernels, and why a back end is absent."""

import signal
import textwrap

from . import __version__, _native, get_num_threads, kernels


def print_kernels(device: str) -> None:
    by_types: dict[str, list[str]] = {}
    for kernel, types in kernels(device).items():
        by_types.setdefault(" ".join(types) or "(missing)", []).append(kernel)
    for listed, names in by_types.items():
        print(f"  {', '.join(names)}")
        print(textwrap.indent(textwrap.fill(listed, 90), " " * 6))


def main() -> None:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # End quietly if the reader stops, as head does.
    print(f"tensieve {__version__}")
    for device, description in _native.device_descriptions():
        threads = f", {get_num_threads()} threads" if device == "cpu" else ""
        print(f"\n{device}: {description}{threads}")
        print_kernels(device)
    for backend, problem in _native.backend_problems():
        print(f"\n{backend} is absent: {problem}")


if __name__ == "__main__":
    main()
