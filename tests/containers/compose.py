"""docker-compose.yml as Compose itself reads it. That needs no Docker engine."""

import json
import os
import re
import subprocess

from tests.rig import ROOT

SECRETS = {"REDIS_PASSWORD": "planted0password", "CALLYARD_FLOWER_LOGIN": "operator:planted0login"}


def run_config(variables):
    command = ["docker-compose", "--env-file", ".env.example", "config", "--format", "json"]
    env = {"PATH": os.environ["PATH"], **variables}
    return subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True, timeout=60)


def load_config(**variables):
    done = run_config(SECRETS | variables)
    assert (done.returncode, done.stderr) == (0, "")
    # The output is itself a compose file, so its dollar signs are still escaped.
    return json.loads(done.stdout.replace("$$", "$"))


def seconds(duration):
    minutes, rest = re.fullmatch(r"(?:(\d+)m)?(\d+)s", duration).groups()
    return int(minutes or 0) * 60 + int(rest)
