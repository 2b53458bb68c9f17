"""Ray is only ever started inside a loopback-only network."""

import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from mishaps import ENVIRONMENT
from namespaces import LOOPBACK_ONLY, needs_namespace, ray_environment


@pytest.mark.long
@pytest.mark.timeout(960)
@needs_namespace
def test_workers_searches_and_tune_on_a_real_cluster():
    tests = Path(__file__).with_name("on_a_ray_cluster.py")
    with tempfile.TemporaryDirectory() as home:  # short, because it holds Ray's sockets
        environment = ENVIRONMENT | ray_environment(Path(home)) | {"RAY_TMPDIR": home}
        command = [sys.executable, "-m", "pytest", "-q", "--basetemp", f"{home}/tests", tests]
        done = subprocess.run(
            [*LOOPBACK_ONLY, *command], env=environment, capture_output=True, text=True, timeout=900
        )
    assert done.returncode == 0, done.stdout[-8000:] + done.stderr[-2000:]
