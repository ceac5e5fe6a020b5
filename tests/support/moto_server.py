"""moto's S3, less the work that would take most of the suite's time: `python moto_server.py PORT`."""

import copy
import gc
import logging
import sys
from types import SimpleNamespace

from moto.s3 import models
from moto.server import create_backend_app
from werkzeug.serving import run_simple

# To list any prefix's versions, moto copies every object in the bucket, with its body. It sets one field of the copies.
models.copy = SimpleNamespace(
    copy=copy.copy,
    deepcopy=lambda value: list(map(copy.copy, value)) if isinstance(value, list) else copy.deepcopy(value),
)

logging.getLogger("werkzeug").setLevel(logging.ERROR)
# Its own server would work out again for each request which of its services is meant.
app = create_backend_app("s3")
gc.freeze()
run_simple("127.0.0.1", int(sys.argv[1]), app, threaded=True)
