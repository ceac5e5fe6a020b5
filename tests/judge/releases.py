"""Each client's driver, and the releases that are judged. Run as a module, it installs the old ones."""

import subprocess
from importlib import import_module
from importlib.util import find_spec

from ..support.programs import release_folder

DRIVERS = {
    name: getattr(import_module(f".{name}", __package__), f"{name.title()}Driver")
    for name in ("claude", "codex", "opencode")
    if find_spec(f".{name}", __package__)
}
RELEASES = [(driver, release) for driver in DRIVERS.values() for release in driver.releases]

if __name__ == "__main__":
    for driver, release in RELEASES:
        if release and not (folder := release_folder(driver.name, release)).joinpath("package-lock.json").exists():
            subprocess.run(["npm", "install", "--silent", "--prefix", folder, release], check=True)
