"""Each client's driver, and the releases that are judged. Run as a module, it installs the old ones."""

import subprocess

from ..support.programs import release_folder
from .claude import ClaudeDriver
from .codex import CodexDriver
from .gemini import GeminiDriver
from .opencode import OpencodeDriver
from .pi import PiDriver

DRIVERS = {driver.name: driver for driver in (ClaudeDriver, CodexDriver, OpencodeDriver, PiDriver, GeminiDriver)}
RELEASES = [(driver, release) for driver in DRIVERS.values() for release in driver.releases]

if __name__ == "__main__":
    for driver, release in RELEASES:
        if release and not (folder := release_folder(driver.name, release)).joinpath("package-lock.json").exists():
            subprocess.run(["npm", "install", "--silent", "--prefix", folder, release], check=True)
