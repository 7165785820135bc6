"""The systems that the library can be built for."""

from __future__ import annotations

import sys
from dataclasses import dataclass

from oxq.errors import OxqError


@dataclass(frozen=True)
class Platform:
    #: Its name in zig. Empty for this machine.
    triple: str
    #: The platform tag of its wheel. Empty where Python has no onnxruntime.
    tag: str
    file: str = "liboxq.so"
    # Left alone, zig would use every instruction of this CPU.
    flags: tuple[str, ...] = ("-mcpu=baseline",)


PLATFORMS = {
    "linux-x86_64": Platform("x86_64-linux-gnu.2.17", "manylinux_2_17_x86_64"),
    "linux-arm64": Platform("aarch64-linux-gnu.2.17", "manylinux_2_17_aarch64"),
    "alpine-x86_64": Platform("x86_64-linux-musl", "musllinux_1_2_x86_64"),
    "alpine-arm64": Platform("aarch64-linux-musl", "musllinux_1_2_aarch64"),
    "macos-x86_64": Platform("x86_64-macos.11.0", "macosx_11_0_x86_64", "liboxq.dylib"),
    "macos-arm64": Platform("aarch64-macos.11.0", "macosx_11_0_arm64", "liboxq.dylib"),
    "windows-x86_64": Platform("x86_64-windows-gnu", "win_amd64", "oxq.dll"),
    "windows-arm64": Platform("aarch64-windows-gnu", "win_arm64", "oxq.dll"),
    # zig lacks Android's C library, but musl's has the same name, and the few functions that are called. Android keeps
    # one register for itself, and its pages may have 16 kB.
    "android-arm64": Platform(
        "aarch64-linux-musl", "", flags=("-mcpu=baseline+reserve_x18", "-Wl,-z,max-page-size=16384")
    ),
}
THIS_MACHINE = Platform("", "", {"win32": "oxq.dll", "darwin": "liboxq.dylib"}.get(sys.platform, "liboxq.so"))


def platform_named(name: str) -> Platform:
    if name not in PLATFORMS:
        raise OxqError(f"The platform is {name!r}. Expected one of: {', '.join(PLATFORMS)}.")
    return PLATFORMS[name]
