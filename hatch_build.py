"""Compile the library into the wheel: for this machine, or for the platform that OXQ_PLATFORM names."""

import os
import sys
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from packaging.tags import platform_tags

sys.path.insert(0, str(Path(__file__).parent))

from oxq.errors import OxqError
from oxq.fused import fused_ops_library
from oxq.fused.compiling import compiled
from oxq.fused.platforms import PLATFORMS, THIS_MACHINE, platform_named


def wheel_platform():
    if name := os.environ.get("OXQ_PLATFORM"):
        if not platform_named(name).tag:
            raise OxqError(f"There is no wheel for {name}. `oxq fused-ops --platform {name}` writes its library.")
        return PLATFORMS[name]
    tags = list(platform_tags())
    listed = [platform for platform in PLATFORMS.values() if platform.tag in tags]
    return listed[0] if listed else replace(THIS_MACHINE, tag=tags[0])


class LibraryHook(BuildHookInterface):
    def initialize(self, version, build_data):
        self._scratch = TemporaryDirectory(prefix="oxq-", ignore_cleanup_errors=True)
        if version == "editable":
            fused_ops_library()  # zig is at hand now, and may not be later.
            return
        os.environ.setdefault("ZIG_GLOBAL_CACHE_DIR", self._scratch.name)
        platform = wheel_platform()
        library = Path(self._scratch.name, platform.file)
        library.write_bytes(compiled(platform))
        build_data["force_include"][str(library)] = f"oxq/fused/{platform.file}"
        build_data["pure_python"] = False
        build_data["tag"] = f"py3-none-{platform.tag}"

    def finalize(self, version, build_data, artifact_path):
        self._scratch.cleanup()
