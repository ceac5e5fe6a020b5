"""How long the random and exhaustive tests go on. Set FAULT_ROUNDS for a long run."""

import os

ROUNDS = int(os.environ.get("FAULT_ROUNDS", "1"))
