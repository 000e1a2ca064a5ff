"""scikit-build-core builds the kernels of CMakeLists.txt. The rest is in pyproject.toml."""

import os
import shlex
import subprocess
import sys
import sysconfig

import pybind11
from setuptools import setup
from setuptools.command.build_ext import build_ext


class Rebuild(build_ext):
    """`build_ext --inplace` keeps its build folder, which scikit-build-core would delete."""

    def run(self) -> None:
        # Finds cmake and ninja in an environment that has not been activated.
        os.environ["PATH"] += os.pathsep + sysconfig.get_path("scripts")
        options = [
            f"-DPython_EXECUTABLE={sys.executable}",
            f"-Dpybind11_DIR={pybind11.get_cmake_dir()}",
            "-USEQREC_*",  # Forget the options of the last build.
            *shlex.split(os.environ.get("CMAKE_ARGS", "")),
        ]
        for step in (
            ["-S", ".", "-B", self.build_temp, "-GNinja", *options],
            ["--build", self.build_temp],
            ["--install", self.build_temp, "--prefix", "."],
        ):
            if status := subprocess.call(["cmake", *step]):
                sys.exit(status)


if {"--inplace", "-i"} & set(sys.argv):
    setup(cmdclass={"build_ext": Rebuild})
else:
    setup(cmake_source_dir=".")
