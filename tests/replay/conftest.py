from importlib.util import find_spec

# These import torch. `make test-replay` runs them.
collect_ignore = [] if find_spec("torch") and find_spec("transformers") else ["test_engine.py", "test_job.py"]
